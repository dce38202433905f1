"""Reads the logs of evaluation tools, each by that tool's own rules."""
