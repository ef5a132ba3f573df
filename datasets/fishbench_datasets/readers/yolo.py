"""YOLO: one text file of boxes or polygons per image, with or without a data.yaml."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from fishbench_datasets.images import Picture, is_image
from fishbench_datasets.masks import outline_box_xyxy
from fishbench_datasets.naming import split_of_word, stem_of
from fishbench_datasets.readers.collector import Collector, Labelled
from fishbench_datasets.readers.locating import pair_by_stem, pair_files
from fishbench_datasets.readers.yolo_layout import find_config, listed_images
from fishbench_datasets.types import class_name

_NAME_LIST = re.compile(r"/(classes\.txt|labels\.txt|[^/]*\.names|_darknet\.labels)$", re.IGNORECASE)
_LABEL_FOLDER = re.compile(r"/labels/", re.IGNORECASE)


def read(collector: Collector) -> bool:
    config_file, config = find_config(collector)
    if not config_file and not collector.is_folder:
        return False
    files = collector.watch(collector.root)
    texts = [file for file in files if file.lower().endswith(".txt") and not _NAME_LIST.search(file)]
    if not texts and not config_file:
        return False
    splits = listed_images(collector, config_file, config, files)
    for folder in sorted({os.path.dirname(image) for image in splits if not image.startswith(collector.root + "/")}):
        for place in {folder, "/labels/".join((folder + "/").rsplit("/images/", 1)).rstrip("/")}:
            texts += [file for file in collector.watch(place) if file.lower().endswith(".txt")]
    every_image = {*splits, *filter(is_image, files)}
    paired = pair_files(every_image, texts) or pair_by_stem(every_image, texts)
    if not paired:
        if config_file:
            collector.refuse(config_file, "no image has a label file of the same name. Put them in a labels/ folder.")
        return False
    images = collector.frames_among(list(splits), paired)
    _check_pairing(collector, list(splits), paired, texts)
    xml_files = [file for file in files if file.lower().endswith(".xml")]
    for file in pair_files((image for image in splits if xml_files and image not in paired), xml_files).values():
        collector.refuse(file, "its image has no YOLO labels, though others do. Save all labels in one format.")

    parser = _Parser(collector, _class_names(collector, config_file, config, files), "kpt_shape" in config)
    for image, picture in collector.pictures(images).items():
        file = paired.get(image, "")
        collector.add(image, picture, parser.objects(file, picture) if file else (), file=file, split=splits[image])
    return True


def _check_pairing(collector: Collector, images: list[str], paired: dict[str, str], texts: list[str]) -> None:
    uses = Counter(paired[image] for image in images if image in paired)
    for file in (file for file, count in uses.items() if count > 1):
        collector.refuse(file, "several images share this label file's name. Rename all but one of them.")
    claimed = set(paired.values())
    orphans = [
        file
        for file in texts
        if file not in claimed
        and _LABEL_FOLDER.search("/" + collector.relative(file))
        and not split_of_word(stem_of(file))
    ]
    unlabelled = {stem_of(image): image for image in images if image not in paired}
    for file in orphans:
        if image := unlabelled.get(stem_of(file)):
            # Taking the image for an empty frame would teach the model to miss its fish.
            collector.refuse(file, f"is not in the folder that matches {collector.relative(image)}. Move it there.")
        else:
            collector.note(file, "label file with no image")


def _class_names(collector: Collector, config_file: str, config: dict[str, Any], files: list[str]) -> dict[int, str]:
    names = config.get("names")
    if names is None:
        lists = {file: _lines(collector.text(file) or "") for file in filter(_NAME_LIST.search, files)}
        longest = max(lists, key=lambda file: len(lists[file]), default="")
        names = lists.get(longest, [])
        for file in (file for file, own in lists.items() if own != names[: len(own)]):
            collector.refuse(file, f"numbers the classes unlike {longest}. Give each folder as its own --data.")
    numbered = names if isinstance(names, dict) else dict(enumerate(names if isinstance(names, list) else [names]))
    if not all(str(number).isdecimal() and isinstance(name, str | int | float) for number, name in numbered.items()):
        collector.refuse(config_file, "'names' is neither a list of names nor a map from class number to name.")
        return {}
    return {int(number): str(name) for number, name in numbered.items()}


def _lines(text: str) -> list[str]:
    return [class_name(line) for line in text.splitlines() if line.strip()]


class _Parser:
    def __init__(self, collector: Collector, names: dict[int, str], has_keypoints: bool) -> None:
        self.collector = collector
        self.named = bool(names)
        self.has_keypoints = has_keypoints
        self.labels: dict[float, int] = {}
        for number, name in sorted(names.items()):
            self._register(number, name)

    def _register(self, number: int, name: str) -> None:
        self.labels[number] = self.collector.label(name)
        self.collector.category_ids[str(number)] = class_name(name)

    def objects(self, file: str, picture: Picture) -> Iterator[Labelled]:
        for line, row in enumerate((self.collector.text(file) or "").splitlines(), 1):
            try:
                if values := _numbers(row):
                    yield self._object(values[:5] if self.has_keypoints else values, picture)
            except ValueError as error:
                self.collector.refuse(file, f"{error}. Correct or remove the line.", line)

    def _object(self, values: list[float], picture: Picture) -> Labelled:
        number, *shape = values
        if len(shape) != 4 and (len(shape) < 6 or len(shape) % 2):
            raise ValueError(f"{len(values)} numbers are neither a box (class x y width height) nor a polygon")
        if not all(-0.5 <= value <= 1.5 for value in shape):
            raise ValueError("coordinates must be fractions of the image size, from 0 to 1")
        if number not in self.labels:
            if self.named or number < 0 or not number.is_integer():
                raise ValueError(f"class {number:g} is not among the dataset's class numbers")
            self._register(int(number), f"class {number:g}" if number else "fish")
        width, height = picture.width, picture.height
        if len(shape) == 4:
            x, y, half_w, half_h = shape[0] * width, shape[1] * height, shape[2] * width / 2, shape[3] * height / 2
            if half_w < 0 or half_h < 0:
                raise ValueError("the box has a negative width or height")
            return Labelled(self.labels[number], (x - half_w, y - half_h, x + half_w, y + half_h))
        polygon = [[value * (height if index % 2 else width) for index, value in enumerate(shape)]]
        return Labelled(self.labels[number], outline_box_xyxy(polygon), polygon)


def _numbers(row: str) -> list[float]:
    words = row.partition("#")[0].replace(";", " ").split()
    if "," in row:
        # Where spaces or semicolons already part the numbers, a comma inside one is its decimal mark.
        spaced = len(words) >= 5
        words = [word.strip(",").replace(",", ".") for word in words] if spaced else " ".join(words).split(",")
        words = [word for word in words if word.strip()]
    try:
        return list(map(float, words))
    except ValueError:
        raise ValueError(f"{row.strip()[:60]!r} is not a row of numbers") from None
