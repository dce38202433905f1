"""Single values: their canonical forms, their labels, and when two agree."""
