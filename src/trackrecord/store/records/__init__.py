"""One module for each kind of record, which alone turns it into rows of the log and back."""
