"""Errors, names, settings and the calls that only Linux has. Every other package uses these."""
