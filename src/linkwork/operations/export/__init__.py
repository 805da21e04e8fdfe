"""`lw export`: keeps a directory equal to the results."""
