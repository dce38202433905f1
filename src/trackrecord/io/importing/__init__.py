"""Holds tables against the store, and commits what is new in them."""
