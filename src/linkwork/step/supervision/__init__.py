"""Runs a program on this machine, as images/wrapper/lw-wrap.c does in a pod."""
