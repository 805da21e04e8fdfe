"""Finds out which image a name stands for at present."""
