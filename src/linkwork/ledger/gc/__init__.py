"""`lw gc`: frees the objects of replaced results and dead uploads."""
