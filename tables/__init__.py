"""Files in and out: tables as people have them, and a store's records as tables."""
