"""`lw import`: makes a source of each row of a sheet."""
