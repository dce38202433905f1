"""The table that is derived from the log, with a row for each signal, and its queries."""
