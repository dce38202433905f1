"""Scores, intervals and tests of graded answers, and which grades may count."""
