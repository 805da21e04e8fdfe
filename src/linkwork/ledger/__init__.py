"""The only writer of documents: commits, sets of shards, the history, and gc."""
