"""The rules of shared facts: who may write, what conflicts, and who wins."""
