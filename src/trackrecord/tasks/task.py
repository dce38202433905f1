"""`Task`: all that depends on the kind of answer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal

from trackrecord.calibration.model import Calibration, SchemaFit
from trackrecord.errors import Invalid
from trackrecord.record import Facts, to_json
from trackrecord.signals.comparison import Bridge, Comparison
from trackrecord.signals.distribution import Distribution
from trackrecord.signals.draws import commonest, last_words
from trackrecord.signals.quantiles import Quantiles, read_quantiles
from trackrecord.signals.schemas.schema import Schema
from trackrecord.signals.signal import Signal
from trackrecord.signals.values.resolvers import Equal, Resolver, Tolerance
from trackrecord.signals.values.sentences import Overlaps
from trackrecord.tasks.blending import blended, said_of
from trackrecord.tasks.weighing import Weighing, weigh

if TYPE_CHECKING:
    import polars as pl

    from trackrecord.calibration.fit.planning import Goals

NEED_PLAIN_ANSWERS = "are for plain answers, and this case has a schema; give a confidence"
USUAL_COVERAGE = 0.9


@dataclass(frozen=True)
class Task(ABC):
    """How one kind of answer is read, when two agree, and how sources are fitted and combined.

    Whatever a source gives becomes *facts*, a mapping by name. A subclass must say how to read
    them. The other methods choose among the values that were proposed, fact by fact; a kind that
    does otherwise overrides `votes`, `train` and `weigh` together.
    """

    schema: Schema
    coverage: float = field(default=USUAL_COVERAGE, kw_only=True)
    """How often the interval of a quantity should hold the truth."""

    by_field = False
    """Whether each fact is accepted, reviewed and labelled on its own."""
    is_plain = False
    """Whether an answer is a single value, which a file or a person gives as it is, and not as JSON."""

    is_free_text = False
    """Whether answers are sentences, which a truth can show to be right, and seldom to be wrong."""

    is_quantity = False
    """Whether an answer is one number, which is measured by its error."""

    @property
    def quantities(self) -> Mapping[str, Tolerance]:
        """The facts that are blended, with the tolerance of each."""
        return self.schema.quantities

    @property
    def unit(self) -> Literal["cases", "fields"]:
        """What an error bound counts."""
        return "fields" if self.by_field else "cases"

    @property
    def has_classes(self) -> bool:
        """Whether an answer is one class, so that costs and bounds by class apply."""
        return len(self.schema.required) == 1 and not self.quantities

    @abstractmethod
    def read(self, offered: Any, role: str = "answer") -> Facts:
        """Return the canonical facts of an `answer`, a `truth` or a `review`, or raise `Invalid`."""

    def reviewed(self, answer: Any, earlier: Facts | None) -> Facts:
        """Return the facts that stand after a person's answer, given those of the last review."""
        return self.read(answer)

    def read_cell(self, cell: str) -> str:
        """Return the text of a file's cell, as this task would store it."""
        return cell

    def leaves_unread(self, cell: str) -> bool:
        """Whether a cell holds nothing that `read_cell` looks for. An import counts those."""
        return False

    @property
    def reads_as_given(self) -> bool:
        """Whether `read` changes nothing, so that a file's column needs no reading cell by cell."""
        return False

    def read_probabilities(self, offered: Any) -> Distribution:
        """Return a source's probability for each label, or raise `Invalid`."""
        raise Invalid(f"probabilities {NEED_PLAIN_ANSWERS}", "probabilities")

    def read_quantiles(self, offered: Any) -> Quantiles:
        """Return a source's forecast, or raise `Invalid`."""
        if not self.is_plain:
            raise Invalid(
                "quantiles are for plain answers, and this case has a schema", "quantiles"
            )
        return read_quantiles(offered)

    @abstractmethod
    def present(self, facts: Facts) -> Any:
        """Return facts as a caller gives them. It undoes `read`."""

    @abstractmethod
    def from_text(self, text: str) -> Any:
        """Return an answer that history gives as text, as a caller would give it."""

    @abstractmethod
    def reply_schema(self, choices: Sequence[str] | None) -> dict[str, Any]:
        """Return the JSON Schema by which a language model is asked for an answer."""

    def resolver(self) -> Resolver:
        """Return the rule by which two values agree, where the schema declares none."""
        return Equal()

    def comparison(
        self, bridges: Iterable[Bridge] = (), resolvers: Mapping[str, Resolver] | None = None
    ) -> Comparison:
        return Comparison(self.schema, self.resolver(), bridges, resolvers)

    def about(self, text: str | None) -> "Task":
        """Return the task as it applies to a case with this text."""
        return self

    def pool(self, draws: Sequence[str], comparison: Comparison) -> tuple[int, float]:
        """Return which of a source's draws, given as JSON, speaks for them all, and how far they agree."""
        return commonest(draws, comparison)

    def last_words(
        self, signals: Iterable[Signal], comparison: Comparison
    ) -> list[tuple[Signal, int]]:
        """Return each source's last answer, in order of name, with the number of draws that it stands for."""
        return last_words(signals, lambda draws: self.pool(draws, comparison))

    def overlaps(self, signals: Sequence[Signal], comparison: Comparison) -> Overlaps | None:
        """Return how far the answers overlap, if they agree by degree."""
        return None

    def name_of(self, truth: Facts) -> str:
        """Return a name that two truths share if they say the same."""
        return to_json(truth)

    def breach(self, merged: Facts) -> str | None:
        """Say how facts that were each valid cannot stand together, if they cannot."""
        return None

    def votes(self, history: "pl.DataFrame", comparison: Comparison) -> "pl.DataFrame":
        """Turn rows of history into what `train` learns from."""
        from trackrecord.calibration.fit.votes import votes

        return votes(history, comparison)

    def train(
        self,
        votes: "pl.DataFrame",
        half_life: timedelta | None = None,
        advance: Callable[[], None] = lambda: None,
        classes: Collection[str] = (),
        goals: "Goals | None" = None,
    ) -> tuple[SchemaFit, "pl.DataFrame"]:
        """Fit the sources, and score each case by a fit that did not see it."""
        from trackrecord.calibration.fit.design import on_one_thread
        from trackrecord.calibration.fit.training import train

        with on_one_thread():
            return train(votes, self.schema.required, half_life, advance, classes, goals)

    def weigh(
        self,
        signals: Sequence[Signal],
        comparison: Comparison,
        calibration: Calibration | None,
        domain: str | None,
        quorum: int,
    ) -> Weighing:
        """Combine one signal of each source into a leading answer, with its probability once calibrated."""
        fit = calibration.schemas.get(self.schema.id) if calibration else None
        unverified = calibration.unverified.get(self.schema.id) if calibration else None
        overlaps = self.overlaps(signals, comparison)
        blends = {
            fact: blended(
                fact,
                said_of(fact, signals, comparison),
                fit.quantities.get(fact) if fit else None,
                domain,
                tolerance,
                self.coverage,
                quorum,
            )
            for fact, tolerance in self.quantities.items()
        }
        if fit and not (blends or fit.weights):  # It has learnt only quantities, in other domains.
            fit = None
        return weigh(signals, comparison, fit, domain, quorum, unverified, overlaps, blends)
