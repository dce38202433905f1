"""The records of the graph: its edges, its settings and its runs."""
