"""`bench data check`: what a dataset holds, and what is wrong with it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from fishbench.data.contact_sheet import draw_contact_sheet
from fishbench.runs.folder import slug
from fishbench.runs.inputs import refuse_writing_inside
from fishbench.runs.settings import Place, Places, Settings, as_list
from fishbench_datasets.classes import giveaways, read_classes
from fishbench_datasets.errors import DataError, NoLabelsError
from fishbench_datasets.locating import Location, locate
from fishbench_datasets.ood import read_source
from fishbench_datasets.reading import read_labelled
from fishbench_datasets.splits import partition
from fishbench_datasets.types import SPLITS, Sample


def check_data(
    data: Places, *, group_by: str | None = None, resplit: bool = False, results: Place = Settings.results
) -> dict[str, Any]:
    """Describe the data as a run would use it, and draw a contact sheet under `results`."""
    locations = [locate(typed) for typed in as_list(data)]
    refuse_writing_inside(locations, results)
    try:
        report, samples, classes = _labelled(locations, group_by, resplit)
    except NoLabelsError:
        if len(locations) > 1:
            raise
        report, samples, classes = _fish_free(locations[0])
    sheet = Path(results).expanduser() / "checks" / f"{slug(report['name'])}.jpg"
    if with_files := [sample for sample in samples if sample.path]:
        draw_contact_sheet(with_files, classes, sheet)
    usable = not any(problem["fatal"] for problem in report["problems"])
    return report | {"usable": usable, "contact_sheet": str(sheet) if with_files else None}


_MAX_CLASSES_CHECKED = 100  # more is ImageNet, as an OOD source
_Findings = tuple[dict[str, Any], Sequence[Sample], Sequence[str]]


def _labelled(locations: Sequence[Location], group_by: str | None, resplit: bool) -> _Findings:
    datasets = [read_labelled(location.path, location.name, strict=False) for location in locations]
    split = partition(datasets, group_by, resplit=resplit)
    dataset = split.dataset
    every = [sample for each in datasets for sample in each.samples]
    report = {
        "name": dataset.name,
        "format": dataset.format,
        "classes": list(dataset.classes),
        "images": len(every),
        "boxes": sum(len(sample.labels) for sample in every),
        "split_method": split.method,
        "splits": {name: _counts(dataset.split(name), dataset.classes) for name in SPLITS},
        "gap_frames": split.gap_frames,
        "box_sides_px": _box_sides(every),
        "augmented_copies": split.augmented_copies,
        "leaks": [{"left_out": copy.name, "copy_of": original.name} for copy, original in split.leaks],
        "neighbour_share": split.neighbour_share(),
        "near_duplicate_share": split.near_duplicate_share(),
        "cannot_train": split.shortcoming(),
        "problems": [asdict(problem) for problem in dataset.problems],
    }
    return report, dataset.samples, dataset.classes


def _fish_free(location: Location) -> _Findings:
    source = read_source(location)
    report = {
        "name": source.name,
        "format": "images",
        "images": len(source.samples),
        "parts": {name: len(source.part(name)) for name in ("pool", "val", "test")},
        "fish_left_out": source.fish_left_out,
        "edition": source.edition,
        "problems": [asdict(problem) for problem in source.problems],
    }
    return report | {"as_classes": _as_classes(location)}, source.samples, ()


def _as_classes(location: Location) -> dict[str, Any] | None:
    """What `bench classify train` would make of the folders, if anything."""
    try:
        found = read_classes(location)
    except DataError:
        return None
    counts = Counter(found.classes[each.label] for each in found.examples)
    return {
        "classes": {name: counts[name] for name in found.classes},
        "variants": sorted({each.variant for each in found.examples} - set(found.classes)),
        "scenes": len({each.scene for each in found.examples}),
        "giveaways": giveaways(found) if len(found.classes) <= _MAX_CLASSES_CHECKED else {},
    }


def _counts(samples: Sequence[Sample], classes: Sequence[str]) -> dict[str, Any]:
    per_class = Counter(label for sample in samples for label in sample.labels.tolist())
    return {
        "images": len(samples),
        "boxes": per_class.total(),
        "empty": sum(not len(sample.labels) for sample in samples),
        "classes": {classes[label]: count for label, count in sorted(per_class.items())},
    }


def _box_sides(samples: Sequence[Sample]) -> dict[str, float]:
    """Of the side of a square with the box's area."""
    boxes = np.concatenate([np.zeros((0, 4)), *(sample.boxes_xyxy for sample in samples)])
    sides = np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1))
    points = {"min": 0, "p10": 10, "median": 50, "p90": 90, "max": 100}
    return {name: round(float(np.percentile(sides, point)), 1) for name, point in points.items() if len(sides)}
