"""The store that needs no server: one SQLite file, and a file for each object."""
