"""Gives a table's columns their roles, and reads their cells."""
