"""What the commands share: their options, their output, and how they connect."""
