"""The signal contract: schemas, canonical forms, evidence, resolvers and the gate."""

from trackrecord.signals.evidence import Evidence, EvidenceStore, Extent, FolderStore
from trackrecord.signals.values.resolvers import Resolver

__all__ = ["Evidence", "EvidenceStore", "Extent", "FolderStore", "Resolver"]
