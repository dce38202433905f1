"""The demo: real classifiers route the standard library's docstrings to their area."""
