"""Curves, weights, scores, bounds and drift: arithmetic on frames, with no store or clock."""
