"""Removes content from every file of a store."""
