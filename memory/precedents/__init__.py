"""Answers a case from the truths of the most similar past cases."""
