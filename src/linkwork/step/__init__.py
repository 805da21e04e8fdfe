"""One step: the stages before and after the program, and the files that join them."""
