"""The pipeline file, and the planner and scheduler that bring works up to date."""
