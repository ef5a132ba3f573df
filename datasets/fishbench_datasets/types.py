"""The one shape that every reader produces."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fishbench_datasets.errors import DataError

SPLITS = ("train", "val", "test")

# A COCO segmentation: polygons as flat lists of pixel coordinates, or a compressed run-length encoding.
Outline = list[list[float]] | dict[str, Any]


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    """One image and its labels, in pixels of the upright image."""

    path: str  # empty when the annotations came without their images
    name: str  # relative to the dataset's folder
    width: int
    height: int
    digest: str = ""  # SHA-256 of the file
    look: int = 0  # perceptual hash; see similarity.py
    boxes_xyxy: np.ndarray = field(default_factory=lambda: np.zeros((0, 4)))
    labels: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    crowd: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    outlines: Sequence[Outline | None] = ()  # one per box, or empty when no box has one
    split: str | None = None
    image_id: str | None = None  # the annotation file's own id for the image
    block: str = ""  # images of one block (a clip, a stretch of time) are not independent

    def has_every_outline(self) -> bool:
        return len(self.outlines) == len(self.labels) and all(self.outlines)

    def keeping(self, kept: np.ndarray) -> "Sample":
        """The same image with only the boxes that the boolean array `kept` marks."""
        outlines = [self.outlines[row] for row in np.flatnonzero(kept).tolist()] if self.outlines else ()
        return replace(
            self, boxes_xyxy=self.boxes_xyxy[kept], labels=self.labels[kept], crowd=self.crowd[kept], outlines=outlines
        )


@dataclass(frozen=True)
class Problem:
    file: str
    cause: str
    fatal: bool = False  # the labels cannot be trusted until it is mended
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.file}{f', line {self.line}' if self.line else ''}: {self.cause}"


@dataclass(frozen=True)
class Dataset:
    name: str
    format: str
    classes: tuple[str, ...]
    samples: Sequence[Sample]
    category_ids: dict[str, str] = field(default_factory=dict)  # the files' own id of each class -> its name
    problems: Sequence[Problem] = ()

    def split(self, name: str) -> list[Sample]:
        return [sample for sample in self.samples if sample.split == name]

    def with_classes(self, classes: Sequence[str]) -> "Dataset":
        """Renumber the labels to follow `classes`, dropping the boxes of any other class."""
        if tuple(classes) == self.classes:
            return self
        new_label = np.array([classes.index(name) if name in classes else -1 for name in self.classes], np.int64)
        relabelled = (replace(sample, labels=new_label[sample.labels]) for sample in self.samples)
        return replace(self, classes=tuple(classes), samples=[each.keeping(each.labels >= 0) for each in relabelled])

    def only_classes(self, wanted: Sequence[str]) -> "Dataset":
        """Keep the classes a user named, or all of them when none is named."""
        names = {class_name(name) for name in wanted}
        if unknown := sorted(names - set(self.classes)):
            raise DataError(f"{self.name} has no class '{unknown[0]}'. Choose from: {', '.join(self.classes)}.")
        return self.with_classes([name for name in self.classes if name in names]) if names else self


def class_name(spelling: object) -> str:
    """'Fish', 'fish ' and 'fish' are one class."""
    return " ".join(str(spelling).split()).casefold()


def fingerprint(samples: Iterable[Sample]) -> str:
    """A hash of the images and their labels, whatever the files are called."""
    entries = sorted(
        hashlib.sha256(
            b"".join([each.digest.encode(), each.boxes_xyxy.round(2).tobytes(), each.labels.tobytes()])
            + each.crowd.tobytes()
            + (repr(each.outlines).encode() if each.outlines else b"")
        ).digest()
        for each in samples
    )
    return hashlib.sha256(b"".join(entries)).hexdigest()[:16]
