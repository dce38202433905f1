"""Everything kept in LanceDB: the log, and the tables derived from it."""

from trackrecord.memory.briefing import Briefing, Past
from trackrecord.memory.embedders import Embedder, EmbeddingModel

__all__ = ["Briefing", "Embedder", "EmbeddingModel", "Past"]
