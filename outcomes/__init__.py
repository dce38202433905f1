"""Outcomes, the measurers that make them, and the grading of signals against them."""
