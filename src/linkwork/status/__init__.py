"""Where works stand, for the command line, Python and the page. It only reads."""
