"""Finds past cases by their meaning and their words."""
