"""`lw get`: takes files out of a result, and puts them among the user's own."""
