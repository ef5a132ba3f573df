"""Every score of a run, under its leaderboard column's name."""

from collections.abc import Mapping
from typing import Any

from fishbench.scoring.found import Predictions
from fishbench.scoring.matching import evaluate
from fishbench.scoring.protocol import EMPTY_FRAMES, TARGET_RECALL
from fishbench.scoring.rates import false_positive_rate


def all_scores(
    test: Predictions | None,
    val: Predictions | None,
    fish_free: Mapping[str, Predictions],
    *,
    threshold: float,
    cap: int,
    masks: bool = False,
) -> dict[str, Any]:
    """Thresholds come from `val` alone. The suffixes '', '_f1' and '_r90' say which threshold a column is at."""
    scores: dict[str, Any] = {}
    thresholds: dict[str, float | None] = {"": threshold}
    if val and val.samples:
        curve = evaluate(val.samples, val.found, cap).curve
        thresholds |= {"_f1": curve.best_f1_threshold(), "_r90": curve.threshold_for_recall(TARGET_RECALL)}
    scores |= {f"threshold{at}": value for at, value in thresholds.items()}
    if test:
        boxes = evaluate(test.samples, test.found, cap)
        scores |= {"map": boxes.map, "map50": boxes.map50}
        for at, value in thresholds.items():
            pair = (None, None) if value is None else boxes.curve.precision_and_recall(value)
            scores[f"precision{at}"], scores[f"recall{at}"] = pair
        if masks:
            outlines = evaluate(test.samples, test.found, cap, masks=True)
            scores |= {"mask_map": outlines.map, "mask_map50": outlines.map50}
        fish_free = {**fish_free, EMPTY_FRAMES: test.without_fish()}
    for name, source in fish_free.items():
        scores[f"images_{name}"] = len(source.samples)
        for at, value in thresholds.items():
            rate = false_positive_rate(source, value) if value is not None and source.samples else None
            for column, field in _RATE_COLUMNS.items():
                scores[f"{column}{at}_{name}"] = getattr(rate, field, None)
    return scores


_RATE_COLUMNS = {"fpr": "rate", "fp_images": "count", "ci_low": "low", "ci_high": "high", "fp_boxes": "boxes_per_image"}
