"""Verifies, repairs and copies a store."""
