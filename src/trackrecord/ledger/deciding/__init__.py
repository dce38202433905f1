"""Makes, stores and replays decisions, and runs their actions."""
