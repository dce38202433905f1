"""Moves a store from one embedding model to another, and compares the two."""
