"""Linkwork turns any program into one step of a pipeline.

This package exports no Python API: every module may change in any release. The public interface
is the `lw` command, its settings, its files, the stored format and the HTTP routes.
"""
