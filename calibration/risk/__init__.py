"""Certifies error bounds on held-out cases, and tests whether one is broken."""
