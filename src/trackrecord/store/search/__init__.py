"""The texts and vectors by which cases are recalled."""
