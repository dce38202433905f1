"""Draws cases to label, and estimates from their labels."""
