"""The graph of shared facts, on the ledger's log and version counter."""
