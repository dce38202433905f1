"""Transactions, and the writer that commits them."""
