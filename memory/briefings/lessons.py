"""What one source has learnt from its graded answers: counts that can be added to and taken from."""

import re
from collections.abc import Sequence
from typing import Literal

import polars as pl

from trackrecord.record import Record

COLUMNS = "domain", "text", "answer", "truth", "confidence", "graded"
_WORD = re.compile(r"[^\W\d_]{3,}")
_CLUSTER_FROM, _MOST_CLUSTERED, _MOST_CLUSTERS, _CLUSTER_WORDS = 60, 3000, 12, 25
_LONGEST_LABEL = 200
_MOST_CONFUSIONS = 2000


class Tally(Record):
    """A source's record in one group of cases. `claimed` sums the confidences that it stated."""

    kind: Literal["overall", "domain", "cluster", "confidence"]
    name: str
    n: int
    right: int
    stated: int
    claimed: float

    @property
    def accuracy(self) -> float:
        return self.right / self.n

    @property
    def mean_confidence(self) -> float | None:
        return self.claimed / self.stated if self.stated else None

    @property
    def is_stated(self) -> bool:
        """Whether so nearly all of its answers gave a confidence that their mean can stand beside its accuracy."""
        return self.stated >= 0.95 * self.n

    @property
    def leaning(self) -> str | None:
        """Return "overconfident" or "underconfident" for a gap over five points and two standard errors, else None."""
        claim = self.mean_confidence
        if claim is None or not self.is_stated or not self._departs(claim):
            return None
        return "overconfident" if claim > self.accuracy else "underconfident"

    def is_weak(self, overall: "Tally") -> bool:
        return self.accuracy < overall.accuracy and self._departs(overall.accuracy)

    def _departs(self, expected: float) -> bool:
        rate = (self.right + 1) / (self.n + 2)
        return bool(
            abs(expected - self.accuracy) > max(0.05, 2 * (rate * (1 - rate) / self.n) ** 0.5)
        )


class Confusion(Record):
    answer: str
    truth: str
    n: int


class Cluster(Record):
    """Cases that share words. Unlike a cluster of vectors, it outlives an embedding model."""

    name: str
    words: dict[str, float]


class Lessons(Record):
    source: str
    cursor: int = 0
    """The store version that has been read up to."""
    waiting: int | None = None
    """How many cases had grades that did not count yet. None in lessons that counted them all."""
    tallies: tuple[Tally, ...] = ()
    confusions: tuple[Confusion, ...] = ()
    clusters: tuple[Cluster, ...] = ()
    clustered_at: int = 0
    """How many graded answers there were when the clusters were found."""

    @property
    def overall(self) -> Tally | None:
        return self.tally("overall", "")

    @property
    def weaknesses(self) -> list[Tally]:
        """The domains and clusters where it is weak or overconfident, the least accurate first."""
        overall, places = self.overall, ("domain", "cluster")
        weak = (
            t
            for t in self.tallies
            if t.kind in places and overall and (t.is_weak(overall) or t.leaning == "overconfident")
        )
        return sorted(weak, key=lambda tally: tally.accuracy)

    def tally(self, kind: str, name: str | None) -> Tally | None:
        return next((t for t in self.tallies if (t.kind, t.name) == (kind, name)), None)

    def cluster_of(self, text: str | None) -> str | None:
        words = set(_WORD.findall((text or "").lower()))
        scores = [
            (sum(w for word, w in c.words.items() if word in words), c.name) for c in self.clusters
        ]
        score, name = max(scores, default=(0, None))
        return name if score else None

    def updated(self, added: pl.DataFrame, withdrawn: pl.DataFrame) -> "Lessons":
        """Return these lessons with `added` rows counted in, and the `withdrawn` state of corrected ones taken out."""
        signed = [
            rows.select(COLUMNS).with_columns(sign=sign)
            for rows, sign in ((added, 1), (withdrawn, -1))
        ]
        rows = pl.concat(signed).drop_nulls("graded")
        tallies = _merged(self._tallies(rows), self.tallies, ["kind", "name"])
        wrong = (
            rows.filter(~pl.col("graded"))
            .drop_nulls("truth")
            .select(pl.col("answer", "truth").str.head(_LONGEST_LABEL), n="sign")
        )
        confusions = _merged(wrong, self.confusions, ["answer", "truth"]).sort(
            "n", descending=True, maintain_order=True
        )
        return self.model_copy(
            update={
                "tallies": tuple(
                    Tally(**row)
                    for row in tallies.with_columns(pl.col("claimed").round(6)).to_dicts()
                ),
                "confusions": tuple(
                    Confusion(**row) for row in confusions.head(_MOST_CONFUSIONS).to_dicts()
                ),
            }
        )

    def _tallies(self, rows: pl.DataFrame) -> pl.DataFrame:
        claim, sign = pl.col("confidence"), pl.col("sign")
        bands = {"under 50%": 0.5, "50% to 70%": 0.7, "70% to 90%": 0.9, "90% or more": 2}
        clusters = (
            [self.cluster_of(text) for text in rows["text"]]
            if self.clusters
            else [None] * len(rows)
        )
        groups = {
            "overall": pl.lit(""),
            "domain": pl.col("domain"),
            "cluster": pl.lit(pl.Series(clusters, dtype=pl.String)),
            "confidence": pl.coalesce(
                pl.when(claim < top).then(pl.lit(band)) for band, top in bands.items()
            ),
        }
        counts = {
            "n": sign,
            "right": sign * pl.col("graded"),
            "stated": sign * claim.is_not_null(),
            "claimed": sign * claim.fill_null(0),
        }
        return pl.concat(
            rows.select(kind=pl.lit(kind), name=name, **counts) for kind, name in groups.items()
        ).drop_nulls("name")


def learn(source: str, rows: pl.DataFrame, with_clusters: bool = True) -> Lessons:
    """Learn a source's lessons from all its rows, which come oldest first."""
    graded = rows.drop_nulls("graded")
    texts = graded["text"].drop_nulls().tail(_MOST_CLUSTERED).to_list() if with_clusters else []
    return Lessons(source=source, clusters=_clusters(texts), clustered_at=len(graded)).updated(
        graded, graded.clear()
    )


def _merged(changes: pl.DataFrame, known: Sequence[Record], keys: list[str]) -> pl.DataFrame:
    before = pl.DataFrame([record.model_dump() for record in known], changes.schema)
    return pl.concat([before, changes]).group_by(keys).sum().filter(pl.col("n") > 0).sort(keys)


def _clusters(texts: Sequence[str]) -> tuple[Cluster, ...]:
    from sklearn.cluster import KMeans
    from sklearn.feature_extraction.text import TfidfVectorizer

    if len(set(texts)) < _CLUSTER_FROM:
        return ()
    vectoriser = TfidfVectorizer(
        token_pattern=_WORD.pattern, stop_words="english", min_df=5, max_df=0.5, binary=True
    )
    try:
        matrix = vectoriser.fit_transform(texts)
    except ValueError:  # No word is shared by some texts and not by most.
        return ()
    kinds = len({tuple(row.indices) for row in matrix})
    count = min(_MOST_CLUSTERS, round((len(texts) / 15) ** 0.5), kinds)
    words, clusters = vectoriser.get_feature_names_out(), {}
    for centre in KMeans(count, n_init=1, random_state=0).fit(matrix).cluster_centers_:
        top = [i for i in centre.argsort()[::-1][:_CLUSTER_WORDS] if centre[i] > 1e-6]
        size = float((centre[top] ** 2).sum()) ** 0.5
        clusters[", ".join(words[top[:3]])] = {words[i]: round(centre[i] / size, 4) for i in top}
    return tuple(Cluster(name=name, words=own) for name, own in clusters.items() if own)
