"""How often the 95% interval of a mean score holds, beside Student's, on seeded draws.

uv run python benchmarks/scores.py
"""

import numpy as np
from common import header, row
from scipy.stats import t

from trackrecord.calibration.metrics.means import mean_of

ROUNDS, SIZES = 2000, (30, 100, 1000)
SHAPES = {
    "Normal": (lambda random, n: random.normal(3, 1, n), 3),
    "Ratings of 1 to 5": (lambda random, n: 1.0 + random.binomial(4, 0.85, n), 4.4),
    "Lognormal, sigma 1": (lambda random, n: random.lognormal(0, 1, n), np.exp(0.5)),
    "Lognormal, sigma 2": (lambda random, n: random.lognormal(0, 2, n), np.exp(2)),
    "Nine in ten are 0, the rest lognormal": (
        lambda random, n: (random.random(n) < 0.1) * random.lognormal(3, 1, n),
        0.1 * np.exp(3.5),
    ),
    "Pareto, with a tail index of 2.5": (lambda random, n: random.pareto(2.5, n), 1 / 1.5),
}


def coverage(draw, true, size):
    """Ours, Student's, and the ratio of their median widths, on the samples that get an interval."""
    random, found = np.random.default_rng(1), []
    for values in (draw(random, size) for _ in range(ROUNDS)):
        mean, low, high = mean_of(values)
        reach = t.ppf(0.975, size - 1) * values.std(ddof=1) / np.sqrt(size)
        if low is not None:
            found.append((low <= true <= high, abs(mean - true) <= reach, (high - low) / reach / 2))
    ours, students, widths = np.array(found).T
    return f"{ours.mean():.1%} ({students.mean():.1%}), {np.median(widths):.1f}×"


if __name__ == "__main__":
    header("Values", *(f"{size:,} cases" for size in SIZES))
    for name, shape in SHAPES.items():
        row(name, *(coverage(*shape, size) for size in SIZES))
