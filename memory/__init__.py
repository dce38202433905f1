"""What models and people recall: similar cases, lessons and briefings, and the embedders behind them."""

from trackrecord.memory.briefing import Briefing, Past
from trackrecord.memory.embedders import Embedder
from trackrecord.signals.embedding_model import EmbeddingModel

__all__ = ["Briefing", "Embedder", "EmbeddingModel", "Past"]
