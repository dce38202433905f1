"""The kinds of answer. `task.py` has the interface, and `choosing.py` picks one for a case."""
