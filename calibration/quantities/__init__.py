"""Blends the numbers that sources give into one forecast, with an interval."""
