"""Reads tables as people have them, into rows of the columns that `import` knows."""
