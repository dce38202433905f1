"""A frozen `Blend`: plain data that turns the sources' numbers into one forecast.

Two estimates of the point are mixed. The *pool* is a weighted mean of the answers as they were given, less outliers.
The *regression* takes each answer for `bias + scale × truth + noise`, where sources share some of their noise,
and finds the likeliest truth given those that answered. The interval comes from errors on held-out cases.

`one_case` applies it with no NumPy, which the small client lacks. `many_cases` is its twin on arrays.
"""

from trackrecord.record import Record

LEVELS = 0.1, 0.5, 0.9
"""The quantiles by which a source's forecast is known. Its point stands for the middle one."""
LOG_ODDS = tuple(step / 4 for step in range(-32, 33))
"""The levels at which `Spread.errors` is kept."""
OUTLYING = 6
"""An outlier is this many times further from the median than its case's answers usually are."""
STRANGE = 4
"""Of only two answers, an outlier also lies so many standard deviations from the mean truth."""
SHARPNESS = 6
"""A source's weight in the pool is its loss, relative to the median's, to minus this power."""
NARROWEST = 0.2
"""However sure and alike the answers are, a width is at least this share of the regression's usual one."""
MOST_SPANS = 100
TINY, LARGEST_LOG = 1e-12, 300


class Scale(Record):
    """The scale on which errors are alike whatever the size: plain at a `power` of 1, and logarithmic at 0.

    It is close to plain for values under `unit`, so it holds 0 and negative values too.
    """

    power: float = 1
    unit: float = 1


class SourceFit(Record):
    """How one source's answers stand to the truth, on the blend's scale."""

    bias: float = 0
    """How far above a usual truth it answers."""
    scale: float = 1
    """How far its answer moves when the truth moves by 1."""
    noise: float | None = None
    """The standard deviation of the rest. None keeps it out of the regression."""
    weight: float = 1
    """Its weight in the pool."""
    widening: float | None = None
    """What the width of its own interval is multiplied by. With no record of those, they are not read."""
    reach: float
    """How far from the median of a case's answers it may lie, and not be an outlier."""


class DomainFit(Record):
    """The `mean` and `deviation` of the truths in a domain, or in all, and the sources there."""

    mean: float
    deviation: float
    span: tuple[float, float]
    """Of the answers seen. Beyond it the point moves as they do, and the width grows."""
    sources: dict[str, SourceFit]


class Sources(Record):
    """What was learnt of the sources, each named with its version."""

    overall: DomainFit
    domains: dict[str, DomainFit] = {}
    shared: dict[str, tuple[float, ...]] = {}
    """Each source's loadings on the few factors of noise that sources have in common."""


class Spread(Record):
    """How far off a blend's point may be.

    Three *doubts* show that: the regression's standard error, the sources' own widths, and their disagreement.
    A doubt that a case lacks follows the first.
    """

    usual: tuple[float, float, float]
    """The usual size of each doubt."""
    mix: tuple[float, float, float]
    """Each doubt's share in the square of a case's width."""
    domains: dict[str, float] = {}
    """What the widths in a domain are multiplied by."""
    errors: tuple[float, ...] = ()
    """The quantiles of held-out errors at `LOG_ODDS`, in widths."""


class Blend(Record):
    """All that was learnt about one quantity."""

    scale: Scale
    sources: Sources
    regression: float
    """The regression's share in the point. The rest is the pool's."""
    spread: Spread
    is_never_negative: bool = False
    cases: int

    def knows(self, member: str) -> bool:
        return member in self.sources.overall.sources
