"""The share of fish-free images in which a fish is found, with its 95% interval."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fishbench.scoring.found import Predictions

_Z95 = 1.959963984540054
_RESAMPLES = 2000
_DEPENDENT_SHARE = 0.2  # with this share of images in another's block, they are frames, not separate photographs


@dataclass(frozen=True)
class Rate:
    rate: float
    count: int
    low: float
    high: float
    boxes_per_image: float


def false_positive_rate(fish_free: Predictions, threshold: float) -> Rate:
    # In float64, as the thresholds are: NumPy would otherwise round the threshold to the scores' type.
    boxes = np.array([(found.scores.astype(np.float64) >= threshold).sum() for found in fish_free.found])
    fooled = boxes > 0
    low, high = wilson_interval(int(fooled.sum()), len(fooled))
    blocks = [sample.block or sample.name for sample in fish_free.samples]
    if len(set(blocks)) <= (1 - _DEPENDENT_SHARE) * len(blocks):
        # Resampling alone would give [0, 0] when no block is fooled.
        block_low, block_high = block_interval(fooled, blocks)
        low, high = min(low, block_low), max(high, block_high)
    return Rate(float(fooled.mean()), int(fooled.sum()), low, high, float(boxes.mean()))


def wilson_interval(count: int, total: int) -> tuple[float, float]:
    centre = (count + _Z95**2 / 2) / (total + _Z95**2)
    margin = _Z95 * math.sqrt(count * (total - count) / total + _Z95**2 / 4) / (total + _Z95**2)
    return centre - margin if count else 0.0, centre + margin if count < total else 1.0


def block_interval(fooled: np.ndarray, blocks: Sequence[str]) -> tuple[float, float]:
    """Resample whole blocks, since neighbouring frames fool a detector together."""
    block_of = np.unique(blocks, return_inverse=True)[1]
    sizes, counts = np.bincount(block_of), np.bincount(block_of, fooled)
    rng = np.random.default_rng(0)
    draws = (rng.integers(len(sizes), size=len(sizes)) for _ in range(_RESAMPLES))
    low, high = np.quantile([counts[drawn].sum() / sizes[drawn].sum() for drawn in draws], [0.025, 0.975])
    return float(low), float(high)
