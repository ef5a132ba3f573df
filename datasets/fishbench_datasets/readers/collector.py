"""What all readers share: watching files, probing images, cleaning boxes and noting problems."""

import math
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fishbench_datasets.images import Picture, probe
from fishbench_datasets.limits import MAX_SMALL_TEXT_BYTES
from fishbench_datasets.listing import Listing, list_files
from fishbench_datasets.types import Dataset, Outline, Problem, Sample, class_name

_SAYS_EMPTY = re.compile(r"empty|background|negative|no[-_ ]?fish")
_FEW_IMAGES = 2  # so few may all be empty frames by chance


class Labelled(NamedTuple):
    label: int  # from Collector.label
    box_xyxy: Sequence[float]
    outline: Outline | None = None
    crowd: bool = False


class Collector:
    def __init__(self, target: str, listing: Listing) -> None:
        self.target = target
        self.is_folder = os.path.isdir(target)
        self.root = target if self.is_folder else os.path.dirname(target)
        self.listings = {target: listing}  # everything the result depends on
        self.files = listing.files
        self.samples: list[Sample] = []
        self.problems: list[Problem] = []
        self.category_ids: dict[str, str] = {}
        self._labels: dict[str, int] = {}

    def watch(self, path: str) -> list[str]:
        """The files at or under `path`. The cached index is rebuilt when they change."""
        if self.is_folder and path.startswith(self.root + "/") and "/." not in path[len(self.root) :]:
            if os.path.isdir(path):
                return [file for file in self.files if file.startswith(path + "/")]
            return [path] if os.path.isfile(path) else []
        if path not in self.listings:
            self.listings[path] = list_files(path)
        return self.listings[path].files

    def relative(self, path: str) -> str:
        return path.removeprefix(self.root + "/")

    def note(self, file: str, cause: str, line: int | None = None) -> None:
        self.problems.append(Problem(file, cause, False, line))

    def refuse(self, file: str, cause: str, line: int | None = None) -> None:
        self.problems.append(Problem(file, cause, True, line))

    def content(self, file: str, limit: int = MAX_SMALL_TEXT_BYTES) -> bytes | None:
        try:
            if os.path.getsize(file) <= limit:
                with open(file, "rb") as stream:
                    return stream.read()
            self.refuse(file, f"larger than the limit of {limit:,} bytes. Divide it into several files.")
        except OSError as error:
            self.refuse(file, f"cannot be read ({error.strerror}). Restore it or remove it.")
        return None

    def text(self, file: str) -> str | None:
        content = self.content(file)
        try:
            return None if content is None else content.decode("utf-8-sig")
        except UnicodeDecodeError:
            self.refuse(file, "is not UTF-8 text. Save it again as UTF-8.")
            return None

    def pictures(self, paths: Iterable[str]) -> dict[str, Picture]:
        """The readable images among `paths`. The others are noted and left out."""
        distinct = list(dict.fromkeys(paths))
        chunks = [distinct[start : start + 64] for start in range(0, len(distinct), 64)]
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
            probed = [each for chunk in pool.map(lambda chunk: list(map(probe, chunk)), chunks) for each in chunk]
        readable = {}
        for path, picture in zip(distinct, probed, strict=True):
            if isinstance(picture, str):
                self.note(path, f"unreadable image, left out ({picture})")
            else:
                readable[path] = picture
        return readable

    def frames_among(self, images: Sequence[str], labelled: Collection[str]) -> list[str]:
        """An image with no label file is an empty frame, unless its whole folder seems never to have been labelled."""
        sizes = Counter(image.rpartition("/")[0] for image in images)
        kept = {image.rpartition("/")[0] for image in labelled}
        for folder in sorted(sizes.keys() - kept):
            name = self.relative(folder + "/").lower()
            if _SAYS_EMPTY.search(name) or ("images/" in name and sizes[folder] <= _FEW_IMAGES):
                kept.add(folder)
            else:
                self.note(
                    folder, f"{sizes[folder]} image(s) with no label file, left out. Name it 'empty' if they are."
                )
        return [image for image in images if image.rpartition("/")[0] in kept]

    def label(self, spelling: object) -> int:
        return self._labels.setdefault(class_name(spelling), len(self._labels))

    def agrees_in_size(self, file: str, name: str, picture: Picture, declared: tuple[float, float]) -> bool:
        """Labels drawn on an image of another size would land in the wrong place. A size of 0 declares nothing."""
        actual = (picture.width, picture.height)
        if 0 in declared or declared == actual or (picture.turned and declared[::-1] == actual):
            return True
        self.refuse(
            file,
            f"gives {name} as {declared[0]:g}x{declared[1]:g}, but the image is {actual[0]}x{actual[1]}. "
            "Export the labels and the images together again.",
        )
        return False

    def add(
        self,
        path: str,
        picture: Picture,
        objects: Iterable[Labelled] = (),
        *,
        file: str = "",
        split: str | None = None,
        name: str | None = None,
        image_id: str | None = None,
    ) -> None:
        """Record an image with the objects that the annotation `file` gives it."""
        name = name or self.relative(path)
        kept: dict[tuple, Labelled] = {}
        for each in objects:
            left, top, right, bottom = each.box_xyxy
            key = (each.label, left, top, right, bottom, each.crowd)
            if not math.isfinite(left + top + right + bottom):
                self.refuse(file, f"a box on {name} is not made of finite numbers. Correct or remove it.")
            elif right < left or bottom < top:
                self.refuse(file, f"a box on {name} has a negative width or height. Correct or remove it.")
            elif right == left or bottom == top:
                self.note(file, f"zero-area box on {name}, left out")
            elif right <= 0 or bottom <= 0 or left >= picture.width or top >= picture.height:
                self.refuse(
                    file, f"a box lies outside {name} ({picture.width}x{picture.height}). Correct or remove it."
                )
            elif key in kept:
                self.note(file, f"repeated box on {name}, counted once")
            else:
                kept[key] = each
        labels, boxes, outlines, crowd = zip(*kept.values(), strict=True) if kept else ((), (), (), ())
        self.samples.append(
            Sample(
                path,
                name,
                picture.width,
                picture.height,
                picture.digest,
                picture.look,
                np.array(boxes, np.float64).reshape(-1, 4),
                np.array(labels, np.int64),
                np.array(crowd, bool),
                list(outlines) if any(outlines) else (),
                split,
                image_id,
            )
        )

    def dataset(self, format: str) -> Dataset:
        dataset = Dataset(
            Path(self.target).name, format, tuple(self._labels), self.samples, self.category_ids, self.problems
        )
        if self.category_ids:
            return dataset
        # With no ids in the files, number the classes by name, not by which file happened to come first.
        classes = sorted(self._labels)
        return replace(dataset.with_classes(classes), category_ids={str(i): name for i, name in enumerate(classes)})
