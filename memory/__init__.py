"""Everything kept in LanceDB: the log, and the tables derived from it."""
