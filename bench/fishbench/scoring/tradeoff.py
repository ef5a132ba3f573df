"""Recall against false positives at every threshold, small enough to keep in git beside a run's record."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fishbench.scoring.found import Predictions
from fishbench.scoring.thresholds import Curve

# The last lies above every score, so that every budget can be met.
THRESHOLDS = np.arange(1, 1002) / 1000
_RULE_OF_THREE = 3  # no event in n trials bounds the rate at 3 / n, with 95% confidence


@dataclass(frozen=True)
class Reach:
    """Of `total` things, how many score at or above each of THRESHOLDS."""

    counts: np.ndarray
    total: int

    @classmethod
    def of_images(cls, fish_free: Predictions) -> "Reach":
        highest = np.sort([float(found.scores.max(initial=0)) for found in fish_free.found])
        return cls(len(highest) - np.searchsorted(highest, THRESHOLDS), len(highest))

    @classmethod
    def of_curve(cls, curve: Curve) -> tuple["Reach", "Reach"]:
        """The fish that are found, and all boxes on the frames."""
        reached = np.searchsorted(-curve.thresholds, -THRESHOLDS, side="right")
        true, every = (np.append(0, each)[reached] for each in (curve.true_detections, curve.detections))
        return cls(true, curve.true_boxes), cls(every, int(every[0]))

    @classmethod
    def pooled(cls, parts: Sequence["Reach"]) -> "Reach":
        return cls(sum((part.counts for part in parts), np.zeros(len(THRESHOLDS), int)), sum(p.total for p in parts))

    @property
    def shares(self) -> np.ndarray:
        return self.counts / max(self.total, 1)

    def first_within(self, budget: float) -> int:
        """The position of the lowest threshold at which the share is at most `budget`."""
        return int(np.argmax(self.shares <= budget + 1e-12))

    def can_support(self, budget: float) -> bool:
        return self.total * budget >= _RULE_OF_THREE

    def packed(self) -> dict[str, Any]:
        drops = -np.diff(self.counts, append=0)
        return {"total": self.total, "at": np.flatnonzero(drops).tolist(), "drop": drops[drops > 0].tolist()}

    @classmethod
    def unpacked(cls, stored: Mapping[str, Any]) -> "Reach":
        drops = np.zeros(len(THRESHOLDS), int)
        drops[stored["at"]] = stored["drop"]
        return cls(drops[::-1].cumsum()[::-1], stored["total"])


@dataclass(frozen=True)
class Tradeoff:
    """For one part of the data: fish found, boxes on the frames, and the OOD images that fool the model."""

    fish: Reach
    boxes: Reach
    fooled: Reach

    @property
    def precision(self) -> np.ndarray:
        return self.fish.counts / self.boxes.counts.clip(1)
