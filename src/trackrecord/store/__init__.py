"""All that knows LanceDB or the stored format: the log, and the tables derived from it."""
