"""A program's output: masked, written to disk, and copied to the bucket."""
