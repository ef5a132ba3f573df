"""COCO-style mAP, and which detections are true at IoU 0.5, through hotcoco."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from hotcoco import COCO, COCOeval

from fishbench.scoring.found import Found
from fishbench.scoring.thresholds import Curve
from fishbench_datasets.masks import as_rle
from fishbench_datasets.types import Sample


@dataclass
class Evaluation:
    map: float | None  # None where there is no true box
    map50: float | None
    _evaluator: COCOeval
    _crowd: np.ndarray  # per true box
    _detections: int

    @cached_property
    def curve(self) -> Curve:
        """Every class counts, so a detection of a class that has no true box is false."""
        scores, is_true = [np.zeros(0)], [np.zeros(0, bool)]
        for cell in filter(None, self._evaluator.eval_imgs):
            if len(cell["dtScores"]):
                counted = ~np.asarray(cell["dtIgnore"][0], bool)
                scores.append(np.asarray(cell["dtScores"])[counted])
                is_true.append(np.asarray(cell["dtMatches"][0])[counted] > 0)
        return Curve.of(np.concatenate(scores), np.concatenate(is_true), int((~self._crowd).sum()))

    def outcomes(self) -> tuple[list[str], np.ndarray]:
        """In the order given: whether each detection is true, false or ignored, and whether each true box is missed."""
        verdicts, missed = ["ignored"] * self._detections, ~self._crowd
        for cell in filter(None, self._evaluator.eval_imgs):
            if len(cell["dtIds"]):
                for number, match, ignored in zip(
                    cell["dtIds"], cell["dtMatches"][0], cell["dtIgnore"][0], strict=True
                ):
                    if not ignored:
                        verdicts[number - 1] = "true" if match else "false"
                    if match:
                        missed[int(match) - 1] = False
        return verdicts, missed


def evaluate(samples: Sequence[Sample], found: Sequence[Found], cap: int, *, masks: bool = False) -> Evaluation:
    """Ids are assigned here, from 1, so no id in a user's file can collide or be taken for 'unmatched'."""
    labels = np.unique(np.concatenate([[0], *(each.labels for each in samples), *(each.labels for each in found)]))
    images = [{"id": row, "width": each.width, "height": each.height} for row, each in enumerate(samples, 1)]
    categories = [{"id": int(label) + 1, "name": str(label)} for label in labels]
    crowd = np.concatenate([np.zeros(0, bool), *(sample.crowd for sample in samples)])
    image_ids, category_ids, boxes_xywh = _columns(samples)
    outlines: Any = (
        [as_rle(outline or [], each.width, each.height) for each in samples for outline in each.outlines]
        if masks
        else None
    )
    area = boxes_xywh[:, 2:].prod(1)
    truth = COCO.from_arrays(
        images, categories, image_ids, category_ids, boxes_xywh, area=area, iscrowd=crowd, segmentation=outlines
    )

    image_ids, category_ids, boxes_xywh = _columns(found)
    scores = np.concatenate([np.zeros(0), *(each.scores for each in found)])
    rows = np.column_stack([image_ids, boxes_xywh, scores, category_ids])
    found_masks: Any = [mask for each in found for mask in each.masks] if masks else None
    evaluator = COCOeval(truth, truth.load_res(rows, segmentation=found_masks), "segm" if masks else "bbox")
    params = evaluator.params
    params.max_dets, params.area_rng, params.area_rng_lbl = [cap], [[0.0, 1e18]], ["all"]
    evaluator.params = params
    evaluator.evaluate()
    if crowd.all():
        return Evaluation(None, None, evaluator, crowd, len(scores))
    evaluator.accumulate()
    precision = np.asarray((evaluator.eval or {})["precision"])  # IoU, recall, class, ...; -1 for a class with no box
    return Evaluation(
        float(precision[precision > -1].mean()),
        float(precision[0][precision[0] > -1].mean()),
        evaluator,
        crowd,
        len(scores),
    )


def _columns(per_image: Sequence[Sample] | Sequence[Found]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    image_ids = np.repeat(np.arange(1, len(per_image) + 1), [len(each.labels) for each in per_image])
    category_ids = np.concatenate([np.zeros(0, np.int64), *(each.labels for each in per_image)]) + 1
    boxes = np.concatenate([np.zeros((0, 4)), *(each.boxes_xyxy for each in per_image)])
    return image_ids, category_ids, np.column_stack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
