"""What models and people recall: similar cases, lessons and briefings, and the embedders behind them."""

from trackrecord.signals.embedding_model import EmbeddingModel

__all__ = ["EmbeddingModel"]
