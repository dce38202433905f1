"""Policy, agreement and decisions: pure functions of their arguments."""
