"""What the command line, Python and the service share: put, get, submit and so on."""
