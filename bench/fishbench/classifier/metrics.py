"""A classifier's scores, with intervals from resampling whole scenes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fishbench.scoring.thresholds import Curve

_RESAMPLES = 1000
_ROC_POINTS = 100

Answer = Mapping[str, Any]  # for one test image: its path, name, digest, scene, variant, label and probabilities


def classifier_scores(
    answers: Sequence[Answer], positive: int, left_out: str | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The row's figures, and the confusion matrix and ROC curve.

    Where an algorithm was left out, it alone stands for its class, since the others were trained on.
    """
    by_variant: dict[str, list[bool]] = {}
    for each in answers:
        by_variant.setdefault(each["variant"], []).append(bool(np.argmax(each["probabilities"]) == each["label"]))
    its_class = {each["label"] for each in answers if each["variant"] == left_out}
    answers = [each for each in answers if each["variant"] == left_out or each["label"] not in its_class]
    labels, chances = (np.array([each[key] for each in answers]) for key in ("label", "probabilities"))
    scene_of = np.unique([each["scene"] for each in answers], return_inverse=True)[1]
    scenes = int(scene_of.max()) + 1

    scores: dict[str, Any] = _figures(labels, chances, positive, np.ones(len(labels)))
    rng = np.random.default_rng(0)
    draws = (np.bincount(rng.integers(scenes, size=scenes), minlength=scenes)[scene_of] for _ in range(_RESAMPLES))
    resampled = [_figures(labels, chances, positive, weights) for weights in draws]
    for name in list(scores):
        values = [value for each in resampled if (value := each[name]) is not None]
        low, high = np.quantile(values, [0.025, 0.975]).tolist() if values else (None, None)
        scores |= {f"ci_low_{name}": low, f"ci_high_{name}": high}
    scores |= {"test_images": len(labels), "test_scenes": scenes}
    scores |= {f"accuracy_{name}": float(np.mean(right)) for name, right in sorted(by_variant.items())}
    confusion = _confusion(labels, chances, np.ones(len(labels))).astype(int).tolist()
    return scores, {"confusion": confusion, "roc": _roc(labels == positive, chances[:, positive])}


def _confusion(labels: np.ndarray, chances: np.ndarray, weights: np.ndarray) -> np.ndarray:
    classes = chances.shape[1]
    return np.bincount(labels * classes + chances.argmax(1), weights, classes**2).reshape(classes, classes)


def _figures(labels: np.ndarray, chances: np.ndarray, positive: int, weights: np.ndarray) -> dict[str, float | None]:
    matrix = _confusion(labels, chances, weights)
    sizes, hits, called = matrix.sum(1), matrix[positive, positive], matrix[:, positive].sum()
    negatives = sizes.sum() - sizes[positive]
    # The AUC is the share of (positive, negative) pairs in the right order, a tie counting as half.
    level = np.unique(chances[:, positive], return_inverse=True)[1]
    of_positive, of_negative = (np.bincount(level, weights * side) for side in (labels == positive, labels != positive))
    ordered = (of_positive * (of_negative.cumsum() - of_negative / 2)).sum()
    ratios = {
        "accuracy": (matrix.trace(), sizes.sum()),
        "balanced_accuracy": ((matrix.diagonal() / sizes.clip(1)).sum(), len(sizes) * sizes.all()),
        "precision": (hits, called),
        "sensitivity": (hits, sizes[positive]),
        "specificity": (negatives - (called - hits), negatives),
        "f1": (2 * hits, called + sizes[positive]),
        "auc": (ordered, sizes[positive] * negatives),
    }
    return {name: float(part / whole) if whole else None for name, (part, whole) in ratios.items()}


def _roc(is_positive: np.ndarray, chances: np.ndarray) -> list[list[float]]:
    curve = Curve.of(chances, is_positive, int(is_positive.sum()))
    kept = np.unique(np.linspace(0, len(curve.thresholds) - 1, _ROC_POINTS).astype(int))
    false = (curve.detections - curve.true_detections) / (~is_positive).sum()
    return [[0.0, *each[kept].round(3).tolist()] for each in (false, curve.true_detections / curve.true_boxes)]
