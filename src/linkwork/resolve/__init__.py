"""What a work reads, how it falls into shards, and whether its result is current."""
