"""Finds the table in a file, by the file's format."""
