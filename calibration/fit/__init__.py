"""Fits curves and weights to votes, and applies them to whole histories."""
