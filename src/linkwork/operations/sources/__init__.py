"""Brings the stores in line with the `sources` of a pipeline file."""
