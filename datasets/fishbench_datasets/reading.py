"""Read a folder or file in whichever format it has, through an index that is cached outside it."""

import hashlib
import os
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from fishbench_datasets.errors import DataError, NoLabelsError
from fishbench_datasets.listing import Listing, list_files, normal_path
from fishbench_datasets.packing import as_array, from_array, pack_samples, unpack_samples
from fishbench_datasets.places import cache_folder, replacing
from fishbench_datasets.readers import binary_masks, coco, folder, voc, yolo
from fishbench_datasets.readers.collector import Collector
from fishbench_datasets.types import Dataset, Problem

_INDEX_VERSION = 1  # raise it when a reader's output changes
_Readers = Mapping[str, Callable[[Collector], bool]]
# YOLO comes first, as its trainers leave a COCO file of the validation split beside the labels.
_LABELLED: _Readers = {"YOLO": yolo.read, "COCO": coco.read, "VOC": voc.read, "masks": binary_masks.read}


def read_labelled(path: Path, name: str | None = None, *, strict: bool = True) -> Dataset:
    """A labelled dataset. Unless `strict` is off, a problem that leaves labels in doubt is an error."""
    dataset = _read(path, _LABELLED)
    fatal = [problem for problem in dataset.problems if problem.fatal]
    if fatal and (strict or not dataset.format):
        more = f" ({len(fatal) - 1} more: bench data check lists them)" if len(fatal) > 1 else ""
        raise DataError(f"{fatal[0]}{more}")
    if not dataset.format:
        clue = f" ({dataset.problems[0]})" if dataset.problems else ""
        raise NoLabelsError(f"{path}: no YOLO, COCO, VOC or mask labels{clue}. Give the folder with images and labels.")
    return replace(dataset, name=name or dataset.name)


def read_unlabelled(path: Path) -> Dataset:
    dataset = _read(path, {"images": folder.read})
    if not dataset.samples:
        first = f" ({dataset.problems[0]})" if dataset.problems else ""
        raise DataError(f"{path}: no readable images{first}. Give a folder of fish-free images.")
    return dataset


def _read(path: Path, readers: _Readers) -> Dataset:
    target = normal_path(path)
    listing = list_files(target)
    key = hashlib.sha256(os.fsencode(f"{_INDEX_VERSION} {list(readers)} {target}")).hexdigest()[:24]
    index = cache_folder() / "index" / f"{key}.npz"
    if cached := _cached(index, target, listing):
        return cached
    clues: list[Problem] = []
    for name, read in readers.items():
        collector = Collector(target, listing)
        if read(collector):
            dataset = collector.dataset(name)
            break
        clues += collector.problems
    else:
        return Dataset(path.name, "", (), (), problems=clues)
    header = {
        "stamps": {watched: each.stamp for watched, each in collector.listings.items()},
        "dataset": {"name": dataset.name, "format": dataset.format, "category_ids": dataset.category_ids},
        "classes": dataset.classes,
        "problems": [asdict(problem) for problem in dataset.problems],
    }
    if any(not sample.path for sample in dataset.samples):
        return dataset  # the images may yet arrive, in a place that is not watched
    with replacing(index) as draft:
        np.savez(draft, allow_pickle=False, header=as_array(header), **pack_samples(dataset.samples))
    return dataset


def _cached(index: Path, target: str, listing: Listing) -> Dataset | None:
    try:
        with np.load(index) as arrays:
            header = from_array(arrays["header"])
            for watched, stamp in header["stamps"].items():
                if stamp != (listing if watched == target else list_files(watched)).stamp:
                    return None
            return Dataset(
                **header["dataset"],
                classes=tuple(header["classes"]),
                samples=unpack_samples(arrays),
                problems=[Problem(**problem) for problem in header["problems"]],
            )
    except (FileNotFoundError, zipfile.BadZipFile, ValueError, EOFError):
        return None
