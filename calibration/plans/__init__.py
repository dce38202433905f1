"""Whom to ask about a case, and when to stop."""
