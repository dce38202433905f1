"""The signal contract: schemas, canonical forms, evidence, resolvers and the gate."""
