"""Runs as a FiftyOne dataset with saved views."""

import re
from collections.abc import Sequence
from itertools import chain, cycle
from typing import Any

import fiftyone as fo
import numpy as np
from fiftyone import ViewField as F

from fishbench.classifier.runner import read_answers
from fishbench.runs.folder import Record, RunFolder
from fishbench.runs.rescoring import load_detections, load_stored
from fishbench.runs.rows import is_classifier
from fishbench.runs.tags import REAL_FISH, Tags
from fishbench.scoring.found import Found
from fishbench.scoring.matching import evaluate
from fishbench_datasets.masks import decode_mask
from fishbench_datasets.types import Outline, Sample

_IN_DOMAIN = "in-domain"
_TRUTH_COLOUR, _RUN_COLOURS = "#00e676", ("#ff2d95", "#ffd400", "#00c2ff", "#ff7a00")

Run = tuple[RunFolder, Record]
Images = dict[tuple[str, str], dict[str, Any]]  # the fields of each image, by source and digest


def fill(dataset: Any, runs: Sequence[Run], tags: Tags) -> Any:
    """Add the runs' images and save the views. Return the view to open with."""
    images: Images = {}
    fields = [field_name(record) for _, record in runs]
    are_classifiers = is_classifier(runs[0][1])
    for field, run in zip(fields, runs, strict=True):
        (_add_classifier if are_classifiers else _add_detector)(images, field, *run)
    dataset.add_samples(
        [fo.Sample(tags=list(tags.by_digest.get(each["sha256"], ())), **each) for each in images.values()], dynamic=True
    )
    dataset.info = {field: record["run"] for field, (_, record) in zip(fields, runs, strict=True)}
    colours = zip(["ground_truth", *fields], chain([_TRUTH_COLOUR], cycle(_RUN_COLOURS)), strict=False)
    dataset.app_config.color_scheme = fo.ColorScheme(
        fields=[{"path": path, "fieldColor": colour} for path, colour in colours]
    )
    dataset.save()
    views: dict[str, Any] = {}
    for field in fields:
        own = (_classifier_views if are_classifiers else _detector_views)(dataset, field, fields[0])
        views |= {f"{name}: {field}" if len(fields) > 1 else name: view for name, view in own.items()}
    for name, view in views.items():
        dataset.save_view(name, view)
    return dataset.load_saved_view(next(iter(views)))


def field_name(record: Record) -> str:
    """Short enough for the App's side bar, and made of what MongoDB allows."""
    settings = record["settings"]
    share = f"_ood{settings['ood']:g}" if "ood" in settings else ""
    return re.sub(r"[^a-z0-9]+", "_", f"{settings['model']}{share}_{record['run'][-6:]}")


def _detector_views(dataset: Any, field: str, first: str) -> dict[str, Any]:
    part, false, missed = (F(f"{field}_{each}") for each in ("part", "false", "missed"))
    test = dataset.match(part == "test")
    frames = test.match(F("source") == _IN_DOMAIN)
    ood = test.match(F("source") != _IN_DOMAIN).match_tags(REAL_FISH, bool=False)
    fooled = ood.match(false > 0).sort_by(f"{field}_top", reverse=True)
    counted = test.match((F("source") == _IN_DOMAIN) | ~F("tags").contains(REAL_FISH))
    views = {"OOD false positives": fooled}
    views |= {f"OOD false positives in {name}": fooled.match(F("source") == name) for name in ood.distinct("source")}
    views |= {
        "In-domain false positives": frames.match(false > 0).sort_by(f"{field}_false", reverse=True),
        "Missed fish": frames.match(missed > 0).sort_by(f"{field}_missed", reverse=True),
        "Empty frames": frames.match(F("fish") == 0).sort_by(f"{field}_top", reverse=True),
        "False boxes as patches": counted.filter_labels(field, F("outcome") == "false")
        .to_patches(field)
        .sort_by(f"{field}.confidence", reverse=True),
        "Validation false positives": dataset.match((part == "val") & (F("source") != _IN_DOMAIN) & (false > 0)),
        "Training pool": dataset.match(part == "pool"),
    }
    if field != first:
        both, before = counted.match(F(f"{first}_part") == "test"), F(f"{first}_false") + F(f"{first}_missed")
        views[f"Fixed since {first}"] = both.match(false + missed < before)
        views[f"Broken since {first}"] = both.match(false + missed > before)
    return views


def _classifier_views(dataset: Any, field: str, first: str) -> dict[str, Any]:
    wrong = dataset.exists(field).match(F(f"{field}.label") != F("ground_truth.label"))
    return {"Mistakes": wrong.sort_by(f"{field}.confidence", reverse=True)}


def _add_classifier(images: Images, field: str, folder: RunFolder, record: Record) -> None:
    classes = record["data"]["classes"]
    for each in read_answers(folder):
        known = {"filepath": each["path"], "sha256": each["digest"], "variant": each["variant"], "scene": each["scene"]}
        image = images.setdefault(
            ("", each["digest"]), known | {"ground_truth": fo.Classification(label=classes[each["label"]])}
        )
        image[field] = fo.Classification(
            label=classes[np.argmax(each["probabilities"])], confidence=max(each["probabilities"])
        )


def _add_detector(images: Images, field: str, folder: RunFolder, record: Record) -> None:
    stored, settings = load_stored(folder, record), record["settings"]
    classes = record["data"].get("classes") or folder.checkpoint_notes()["classes"]
    for source, every in (stored.sources | ({_IN_DOMAIN: stored.labelled} if stored.labelled else {})).items():
        kept = [
            each.keeping(np.flatnonzero(each.scores.astype(np.float64) >= settings["threshold"]))
            for each in every.found
        ]
        verdicts, misses = evaluate(every.samples, kept, settings["max_det"]).outcomes()
        outcomes, missed = iter(verdicts), iter(misses)
        for sample, found in zip(every.samples, kept, strict=True):
            image = _image(images, source, sample, field)
            truth = image.setdefault(
                "ground_truth", _boxes(sample, sample.boxes_xyxy, sample.labels, sample.outlines, classes)
            )
            image[field] = _boxes(sample, found.boxes_xyxy, found.labels, found.masks, classes)
            _judge(image, field, found, [next(outcomes) for _ in found.scores])
            is_missed = [bool(next(missed)) for _ in sample.labels]
            image[f"{field}_missed"] = sum(is_missed)
            for box, verdict in zip(truth.detections, is_missed, strict=False):
                box[f"missed_by_{field}"] = verdict
    for source in record["sources"]:
        if folder.pool(source).exists():
            for sample in load_detections(folder, folder.pool(source).name).samples:
                _image(images, source, sample, field)


def _image(images: Images, source: str, sample: Sample, field: str) -> dict[str, Any]:
    key = source, sample.digest if source != _IN_DOMAIN else sample.path
    known = {
        "filepath": sample.path,
        "sha256": sample.digest,
        "source": source,
        "fish": len(sample.labels),
    }
    image = images.setdefault(key, known | {"metadata": fo.ImageMetadata(width=sample.width, height=sample.height)})
    image.setdefault(f"{field}_part", sample.split)  # a folder may be divided in one run and tested whole in another
    return image


def _judge(image: dict[str, Any], field: str, found: Found, outcomes: Sequence[str]) -> None:
    for box, score, outcome in zip(image[field].detections, found.scores.tolist(), outcomes, strict=True):
        box.confidence, box["outcome"] = score, outcome
    image[f"{field}_false"], image[f"{field}_top"] = outcomes.count("false"), float(found.scores.max(initial=0))


def _boxes(
    sample: Sample,
    boxes_xyxy: np.ndarray,
    labels: np.ndarray,
    outlines: Sequence[Outline | None],
    classes: Sequence[str],
) -> Any:
    detections, size = [], np.array([sample.width, sample.height] * 2)
    for row, (box, label) in enumerate(zip(boxes_xyxy, labels.tolist(), strict=True)):
        mask = None
        if outlines and (outline := outlines[row]):
            left, top, right, bottom = np.rint(box).clip(0).astype(int)
            mask = (
                decode_mask(outline, sample.width, sample.height)[
                    top : max(bottom, top + 1), left : max(right, left + 1)
                ]
                > 0
            )
        place = (np.concatenate([box[:2], box[2:] - box[:2]]) / size).tolist()
        detections.append(fo.Detection(label=classes[label] if classes else str(label), bounding_box=place, mask=mask))
    return fo.Detections(detections=detections)
