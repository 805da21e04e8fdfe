"""Documents and the journal on MongoDB."""
