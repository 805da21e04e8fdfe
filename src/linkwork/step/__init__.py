"""The three stages of a step, and the files that join them."""
