"""Moves artifacts between a disk and the bucket, checking every byte."""
