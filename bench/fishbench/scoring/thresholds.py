"""Precision and recall at any threshold, and the thresholds that validation data chooses."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Curve:
    """For each distinct score, from the highest down: how many detections reach it, and how many of those are true."""

    thresholds: np.ndarray
    detections: np.ndarray
    true_detections: np.ndarray
    true_boxes: int

    @classmethod
    def of(cls, scores: np.ndarray, is_true: np.ndarray, true_boxes: int) -> "Curve":
        order = np.argsort(-scores)
        # No threshold can separate equal scores.
        last_of_ties = np.flatnonzero(np.diff(scores[order], append=-np.inf))
        return cls(scores[order][last_of_ties], last_of_ties + 1, np.cumsum(is_true[order])[last_of_ties], true_boxes)

    def precision_and_recall(self, threshold: float) -> tuple[float | None, float | None]:
        """Precision is None when nothing is detected, and recall when there is nothing to find."""
        reached = int((self.thresholds >= threshold).sum())
        true = int(self.true_detections[reached - 1]) if reached else 0
        precision = true / int(self.detections[reached - 1]) if reached else None
        return precision, true / self.true_boxes if self.true_boxes else None

    def best_f1_threshold(self) -> float | None:
        if not self.true_detections.any():
            return None
        return float(self.thresholds[np.argmax(self.true_detections / (self.detections + self.true_boxes))])

    def threshold_for_recall(self, recall: float) -> float | None:
        enough = self.thresholds[self.true_detections >= recall * self.true_boxes - 1e-9]
        return float(enough[0]) if len(enough) and self.true_boxes else None
