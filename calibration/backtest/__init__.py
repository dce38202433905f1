"""Judges methods and sources by fitting them again on parts of history."""
