"""Reading a COCO results file against a dataset."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from fishbench.scoring.found import Found
from fishbench_datasets.errors import DataError
from fishbench_datasets.limits import MAX_ANNOTATION_BYTES
from fishbench_datasets.masks import as_rle, checked_outline
from fishbench_datasets.naming import stem_of
from fishbench_datasets.readers.coco import MALFORMED, box_of, describe, id_text
from fishbench_datasets.readers.locating import PathFinder
from fishbench_datasets.types import Dataset, Sample, class_name


def read_results(
    file: Path, dataset: Dataset, classes: Sequence[str], scored: Sequence[Sample], *, masks: bool, first_id: int | None
) -> tuple[list[Found], int]:
    """The detections of `classes` on each scored image, and the number of rows on the dataset's other images."""
    images = _Images(dataset.samples, scored)
    position_of = cache(images.position_of)
    per_image: list[list[tuple[Sequence[float], float, int, Any]]] = [[] for _ in scored]
    elsewhere = 0
    results = _rows(file)
    dataset = _numbered_as(results, dataset, first_id, file)
    for number, row in enumerate(results, 1):
        try:
            position = position_of(row.get("file_name"), row.get("image_id"))
            if position is None:
                elsewhere += 1
            elif (name := _class_of(row, dataset)) in classes:
                box, score, mask = _detection(row, scored[position], masks=masks)
                per_image[position].append((box, score, classes.index(name), mask))
        except MALFORMED as error:
            raise DataError(f"{file}, row {number}: {describe(error)}.") from error
    return [
        Found(
            np.array([each[0] for each in rows], np.float64).reshape(-1, 4),
            np.array([each[1] for each in rows], np.float64),
            np.array([each[2] for each in rows], np.int64),
            [each[3] for each in rows] if masks else (),
        )
        for rows in per_image
    ], elsewhere


def _rows(file: Path) -> list[dict[str, Any]]:
    if not file.is_file():
        raise DataError(f"{file}: no such file. Give --predictions a COCO results file.")
    if file.stat().st_size > MAX_ANNOTATION_BYTES:
        raise DataError(f"{file}: larger than the limit of {MAX_ANNOTATION_BYTES:,} bytes. Keep fewer detections.")
    try:
        rows = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise DataError(f"{file}: not valid JSON ({error}). Give a COCO results file.") from error
    if isinstance(rows, dict) and "annotations" in rows:
        rows = _named_rows(rows, file)
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise DataError(f"{file}: not a COCO results file, which is a list of objects with a bbox and a score.")
    return rows


def _named_rows(whole: dict[str, Any], file: Path) -> list[dict[str, Any]]:
    """Of a whole COCO file, as `bench predict` writes. Its ids are its own, so only the names carry over."""
    try:
        images = {each["id"]: each["file_name"] for each in whole["images"]}
        classes = {each["id"]: each["name"] for each in whole["categories"]}
        return [
            row | {"image_id": None, "file_name": images[row["image_id"]], "category_id": classes[row["category_id"]]}
            for row in whole["annotations"]
        ]
    except MALFORMED as error:
        raise DataError(f"{file}: not a COCO results file, nor a whole COCO file: {describe(error)}.") from error


def _detection(row: dict[str, Any], sample: Sample, *, masks: bool) -> tuple[Sequence[float], float, Any]:
    needs_outline = masks or not row.get("bbox")
    outline = checked_outline(row.get("segmentation"), sample.width, sample.height) if needs_outline else None
    if masks and outline is None:
        raise ValueError("it has no segmentation, which --masks needs")
    left, top, right, bottom = box = box_of(row, outline)
    if not (math.isfinite(sum(box)) and right >= left and bottom >= top):
        raise ValueError("its bbox is not [x, y, width, height] with a width and height of 0 or more")
    if not 0 <= (score := float(row["score"])) <= 1:
        raise ValueError(f"its score is {score:g}, but scores run from 0 to 1")
    return box, score, outline and as_rle(outline, sample.width, sample.height)


def _numbered_as(rows: Sequence[dict[str, Any]], dataset: Dataset, first_id: int | None, file: Path) -> Dataset:
    """Outside COCO, classes count from 0, but ultralytics and others write results that count from 1."""
    if dataset.format == "COCO" or len(dataset.classes) == 1:
        return dataset
    from_one = {str(int(number) + 1): name for number, name in dataset.category_ids.items()}
    used = {id_text(row.get("category_id")) for row in rows}
    if first_id is None and used and used <= from_one.keys():
        if used <= dataset.category_ids.keys():
            raise DataError(f"{file}: its category ids could count from 0 or from 1. Say which with --first-id.")
        first_id = 1
    return replace(dataset, category_ids=from_one) if first_id else dataset


def _class_of(row: dict[str, Any], dataset: Dataset) -> str:
    if len(dataset.classes) == 1:
        return dataset.classes[0]
    category = id_text(row["category_id"])
    name = dataset.category_ids.get(category, class_name(category))
    if name not in dataset.classes:
        known = ", ".join(f"{number}={name}" for number, name in list(dataset.category_ids.items())[:10] if name)
        raise ValueError(f"its category_id {category} names no single class. Give the class's name, or its id: {known}")
    return name


class _Images:
    """Finds the image that a row names."""

    def __init__(self, every: Sequence[Sample], scored: Sequence[Sample]) -> None:
        self._positions = {(sample.name, sample.image_id): position for position, sample in enumerate(scored)}
        self._finder = PathFinder(dict.fromkeys(sample.name for sample in every))
        self._by_name: dict[str, list[Sample]] = {}
        self._by_id: dict[str, list[Sample]] = {}
        for sample in every:
            self._by_name.setdefault(sample.name, []).append(sample)
            # Where the labels have no ids, tools use the file's stem, as a number if it is one.
            stem = stem_of(sample.name)
            image_id = sample.image_id or (str(int(stem)) if stem.isdecimal() else stem)
            self._by_id.setdefault(image_id, []).append(sample)

    def position_of(self, file_name: str | None, image_id: object) -> int | None:
        """Its position among the scored images, or None if it is in another split."""
        if file_name is None and image_id is None:
            raise ValueError("it has neither an image_id nor a file_name")
        by_id = self._by_id.get(id_text(image_id), [])
        written = id_text(image_id) if file_name is None else str(file_name)
        by_name = [sample for name in self._finder.matches(written) for sample in self._by_name[name]]
        matches = (by_id or by_name) if file_name is None else [each for each in by_name if each in by_id] or by_name
        if not matches:
            raise ValueError(f"the dataset has no image {written}. Check --data")
        positions = {self._positions.get((each.name, each.image_id)) for each in matches} - {None}
        if len(positions) > 1:
            raise ValueError(
                f"{written} could be {matches[0].name} or {matches[1].name}. Give file_name with its folder"
            )
        return next(iter(positions), None)
