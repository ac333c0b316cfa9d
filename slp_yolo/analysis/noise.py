"""How far a score or a gap could move by chance: over the photos, and over training seeds."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

import mpmath
import numpy as np

from slp_yolo.engine.coco import Matches

RESAMPLES = 1000
NEGLIGIBLE = 0.0005  # an interval's end that is nearer to zero than this is printed as 0.0, and is taken as zero


class Gap(NamedTuple):
    """A difference and its 95% interval, which is None where it cannot be known."""

    size: float
    low: float | None
    high: float | None

    @property
    def verdict(self) -> str:
        if self.low is None or self.high is None:
            return "unknown"
        return "better" if self.low > NEGLIGIBLE else "worse" if self.high < -NEGLIGIBLE else "within noise"


def resampled_map(matches: Matches, resamples: int = RESAMPLES) -> np.ndarray:
    """mAP on photos drawn with replacement; NaN for a draw with no box. Equal splits get equal draws, so they pair."""
    draws = np.random.default_rng(0).multinomial(matches.photos, np.full(matches.photos, 1 / matches.photos), resamples)
    return np.array([matches.ap(weights=weights) for weights in draws], float)


def interval(resampled: np.ndarray) -> tuple[float, float]:
    low, high = np.nanpercentile(resampled, [2.5, 97.5])
    return float(low), float(high)


def gap_over_seeds(scores: Sequence[float], others: Sequence[float]) -> Gap:
    """The difference of two means, with Welch's interval. That needs two seeds on each side."""
    size, sides = statistics.fmean(scores) - statistics.fmean(others), (scores, others)
    if min(map(len, sides)) < 2:
        return Gap(size, None, None)
    variances = [statistics.variance(side) / len(side) for side in sides]
    if not (total := sum(variances)):
        return Gap(size, size, size)
    freedom = 1 / sum(
        (variance / total) ** 2 / (len(side) - 1) for variance, side in zip(variances, sides, strict=True)
    )

    def excess(t: float) -> float:
        """The mass of Student's distribution beyond -t and t, less 5%."""
        return mpmath.betainc(freedom / 2, 0.5, 0, freedom / (freedom + t * t), regularized=True) - 0.05

    reach = float(mpmath.findroot(excess, (1.9, 13), solver="bisect", tol=1e-9)) * total**0.5
    return Gap(size, size - reach, size + reach)
