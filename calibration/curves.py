"""A curve per source, from the confidence that it claims to its chance of being right."""

from bisect import bisect_right

from trackrecord.record import Record


class Curve(Record):
    """Straight lines between knots, level beyond them."""

    confidences: tuple[float, ...]
    chances: tuple[float, ...]
    base_rate: float
    unstated: float
    """The chance of being right when no confidence is given."""
    n: int = 0

    @classmethod
    def level(cls, chance: float) -> "Curve":
        return cls(confidences=(0.5,), chances=(chance,), base_rate=chance, unstated=chance)

    def at(self, confidence: float | None) -> float:
        if confidence is None:
            return self.unstated
        x, y = self.confidences, self.chances
        i = bisect_right(x, confidence)
        if i in (0, len(x)):
            return y[max(i - 1, 0)]
        return y[i - 1] + (y[i] - y[i - 1]) * (confidence - x[i - 1]) / (x[i] - x[i - 1])


class VersionCurves(Record):
    source_version: str | None
    overall: Curve
    domains: dict[str, Curve] = {}


class Curves(Record):
    """The curves of all sources on one schema."""

    prior: Curve
    sources: dict[str, tuple[VersionCurves, ...]]
    """Each source's versions, oldest first."""

    @property
    def has_specialists(self) -> bool:
        """Whether any source's record differs by domain."""
        return any(versions[-1].domains for versions in self.sources.values())

    def of_source(self, source: str, version: str | None, domain: str | None) -> Curve:
        """Return a source's curve. An unknown version gets the latest one's, and an unknown source the prior."""
        if not (versions := self.sources.get(source)):
            return self.prior
        found = next((v for v in versions if v.source_version == version), versions[-1])
        return found.domains.get(domain or "", found.overall)

    def ranking(self, domain: str | None) -> list[str]:
        """The sources, the most accurate in this domain first."""
        return sorted(self.sources, key=lambda source: (-self.accuracy(source, domain), source))

    def accuracy(self, source: str, domain: str | None) -> float:
        """Return the accuracy of a known source's latest version in a domain."""
        latest = self.sources[source][-1]
        return latest.domains.get(domain or "", latest.overall).base_rate
