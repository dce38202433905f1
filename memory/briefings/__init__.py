"""What a source learns from its own history, and is told before it answers."""
