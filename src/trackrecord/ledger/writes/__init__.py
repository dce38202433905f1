"""The checks and rows of each write that is not a decision."""
