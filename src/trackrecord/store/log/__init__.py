"""The append-only log: its rows, its hash chain, and the catalog that it carries."""
