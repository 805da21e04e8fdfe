"""Moves artifacts between a disk and the bucket, checking every byte.

up     scan finds the files, outputs collects them, and upload stores them, small ones in packs
down   loading reads the manifest, catalog selects from it, fetch reads and download writes
both   manifest defines the entries, and transfer runs the threads
"""
