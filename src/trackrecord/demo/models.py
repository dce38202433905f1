"""The demo's five classifiers and two embedders, all fitted on the spot."""

import random
from collections.abc import Sequence
from typing import Any

import polars as pl
from sklearn.decomposition import TruncatedSVD
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from trackrecord.demo.corpus import Document
from trackrecord.record import fingerprint
from trackrecord.signals.embedding_model import EmbeddingModel

_SAMPLE = 0.6


def signals(training: Sequence[Document], cases: Sequence[Document]) -> pl.DataFrame:
    """Return five classifiers' answers. Each learns from its own sample, and its confidence is its `predict_proba`."""
    classifiers = {
        "naive-bayes": (CountVectorizer(), MultinomialNB(alpha=0.1)),
        "logistic": (TfidfVectorizer(sublinear_tf=True), LogisticRegression()),
        "neighbours": (
            TfidfVectorizer(stop_words="english"),
            KNeighborsClassifier(7, weights="distance"),
        ),
        "forest": (CountVectorizer(binary=True), ExtraTreesClassifier(60, random_state=0)),
        "letter-grams": (
            TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4), sublinear_tf=True),
            SGDClassifier("modified_huber", random_state=0),
        ),
    }
    frames = []
    for seed, (name, steps) in enumerate(classifiers.items()):
        sample = random.Random(seed).sample(training, round(len(training) * _SAMPLE))
        model = make_pipeline(*steps).fit([d.text for d in sample], [d.area for d in sample])
        chances = model.predict_proba([d.text for d in cases])
        said = {
            "answer": model.classes_[chances.argmax(1)],
            "confidence": chances.max(1).clip(0, 1).round(6),
        }
        frames.append(pl.DataFrame({"case_id": [d.id for d in cases], "source": name, **said}))
    return pl.concat(frames)


class TopicEmbedder:
    """Latent semantic analysis over letter groups."""

    def __init__(self, texts: Sequence[str], dimensions: int) -> None:
        letters = TfidfVectorizer(
            analyzer="char_wb", ngram_range=(4, 4), sublinear_tf=True, min_df=2
        )
        self._pipeline = make_pipeline(letters, TruncatedSVD(dimensions, random_state=0)).fit(texts)
        self.model = EmbeddingModel(
            name=f"custom:topics-{dimensions}", dimensions=dimensions, revision=fingerprint(*texts)
        )

    def embed(self, texts: Sequence[str]) -> Any:
        return self._pipeline.transform(texts)
