"""`bench score`: the protocol's scores for predictions made elsewhere."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fishbench.console import report_problems, stderr
from fishbench.errors import UsageError
from fishbench.runs.settings import Place, Places, Settings, as_list
from fishbench.scoring.found import Predictions
from fishbench.scoring.protocol import DEFAULT_THRESHOLD, SCORE_FLOOR, detection_cap
from fishbench.scoring.results_file import read_results
from fishbench.scoring.scores import all_scores
from fishbench_datasets.errors import DataError
from fishbench_datasets.locating import locate
from fishbench_datasets.naming import split_of_word
from fishbench_datasets.reading import read_labelled
from fishbench_datasets.splits import partition
from fishbench_datasets.types import Dataset, Sample


def score(
    data: Places,
    predictions: Place,
    *,
    split: str | None = None,
    classes: str | Sequence[str] = (),
    masks: bool = False,
    threshold: float = DEFAULT_THRESHOLD,
    max_det: int | None = None,
    first_id: int | None = None,
    group_by: str | None = None,
) -> dict[str, Any]:
    """Score a COCO results file. `split` defaults to the test split, or to all images where no splits are given."""
    Settings(model="", threshold=threshold, max_det=max_det)  # the same ranges hold
    if len(as_list(data)) != 1:
        raise UsageError("`bench score` takes one --data. Score each set on its own.")
    location = locate(as_list(data)[0])
    whole = read_labelled(location.path, location.name)
    report_problems(whole.problems)
    dataset = whole.only_classes(as_list(classes))
    split = split or ("test" if len({sample.split for sample in dataset.samples}) > 1 else "all")
    samples = _samples_of(whole, dataset, split, group_by)
    if masks and (bare := next((sample for sample in samples if not sample.has_every_outline()), None)):
        raise DataError(f"{location.path}: a box on {bare.name} has no mask. Leave out --masks.")

    file = Path(predictions).expanduser()
    found, elsewhere = read_results(file, whole, dataset.classes, samples, masks=masks, first_id=first_id)
    if elsewhere:
        stderr.print(f"Note: {elsewhere} predictions are on images outside the {split} split, and are not scored.")
    cap = max_det or detection_cap(len(sample.labels) for sample in samples)
    scored = Predictions(samples, [each.keeping(np.flatnonzero(each.scores >= SCORE_FLOOR)) for each in found])
    counts = {
        "split": split,
        "images": len(samples),
        "boxes": sum(len(sample.labels) for sample in samples),
        "detections": sum(len(each.scores) for each in scored.found),
    }
    return counts | all_scores(scored, None, {}, threshold=threshold, cap=cap, masks=masks)


def _samples_of(whole: Dataset, dataset: Dataset, split: str, group_by: str | None) -> Sequence[Sample]:
    """A split as the files give it or, where they do not, as a run would cut it."""
    if split.lower() == "all":
        samples = dataset.samples
    elif name := split_of_word(split):
        if not dataset.split(name):
            stderr.print(f"Note: {dataset.name} gives no {name} split, so this scores the one that a run would use.")
        samples = dataset.split(name) or partition([whole], group_by).only_classes(dataset.classes).dataset.split(name)
    else:
        raise UsageError(f"--split must be test, val, train or all, not '{split}'.")
    if not samples:
        raise DataError(f"{dataset.name} has no {split} images. Choose another --split.")
    return samples
