"""Which images a YOLO dataset holds, and in which split: from data.yaml, list files or folder names."""

import os
import re
from typing import Any

import yaml

from fishbench_datasets.images import is_image
from fishbench_datasets.listing import normal_path
from fishbench_datasets.naming import split_of_path, split_of_word, stem_of
from fishbench_datasets.readers.collector import Collector
from fishbench_datasets.readers.locating import PathFinder
from fishbench_datasets.readers.split_lists import images_in_list, splits_from_lists

_MAX_CONFIG_BYTES = 5_000_000
_DATASET_KEY = re.compile(rb"^(\xef\xbb\xbf)?[ {]*[\"']?(names|train)[\"']?\s*:", re.MULTILINE | re.IGNORECASE)


def find_config(collector: Collector) -> tuple[str, dict[str, Any]]:
    """The topmost YAML file that describes a dataset. Its `download` key, which can hold code, is never looked at."""
    found: list[tuple[str, dict[str, Any]]] = []
    for file in collector.files:
        if not file.lower().endswith((".yaml", ".yml")):
            continue
        content = collector.content(file, _MAX_CONFIG_BYTES) or b""
        if stem_of(file).lower() != "data" and not _DATASET_KEY.search(content):
            continue
        try:
            config = yaml.safe_load(content)
        except (yaml.YAMLError, ValueError, RecursionError) as error:
            mark = getattr(error, "problem_mark", None)
            cause = getattr(error, "problem", None) or str(error).splitlines()[0]
            collector.refuse(file, f"is not valid YAML ({cause}). Correct it.", mark.line + 1 if mark else None)
            config = {}
        if isinstance(config, dict):
            found.append((file, {str(key).lower(): value for key, value in config.items()}))
    found.sort(key=lambda each: (each[0].count("/"), stem_of(each[0]).lower() != "data"))
    if len(found) > 1:
        (first, _), (second, _) = found[:2]
        apart = os.path.dirname(first) != os.path.dirname(second)
        if first.count("/") == second.count("/") and (apart or stem_of(first).lower() != "data"):
            collector.refuse(first, f"{collector.relative(second)} describes a dataset too. Give each file as --data.")
    return found[0] if found else ("", {})


def listed_images(
    collector: Collector, config_file: str, config: dict[str, Any], files: list[str]
) -> dict[str, str | None]:
    """Every image of the dataset, with its split."""
    by_folder = {file: split_of_path(collector.relative(file)) for file in files if is_image(file)}
    entries = [
        (split, entry)
        for key, value in config.items()
        if (split := split_of_word(key)) and value
        for entry in (value if isinstance(value, list) else [value])
    ]
    if not entries:
        return by_folder | splits_from_lists(collector, files, list(by_folder))

    named: dict[str, list[str]] = {}
    for split, entry in entries:
        if not isinstance(entry, str):
            collector.refuse(config_file, f"'{split}' must be a folder, a list file or a list of those.")
            continue
        place = _resolve(os.path.dirname(config_file), config.get("path"), entry)
        if place is None:
            images = [image for image, folder_split in by_folder.items() if folder_split == split]
        elif os.path.isdir(place):
            images = list(filter(is_image, collector.watch(place)))
        else:
            images = images_in_list(collector, place, PathFinder(by_folder))
        if not images:
            report = collector.refuse if split == "train" else collector.note
            report(config_file, f"'{split}' names {entry}, where there are no images.")
        named.setdefault(split, []).extend(images)

    splits: dict[str, str | None] = {}
    train = set(named.get("train", ()))
    for split in ("train", "test", "val"):
        images = named.get(split, [])
        # `val: images/train` is how people say that they have no validation split.
        if split == "train" or set(images) != train:
            splits.update(dict.fromkeys(images, split))
    if named.get("test") and set(named["test"]) == set(named.get("val", ())) != train:
        splits.update(dict.fromkeys(named["test"], "test"))
    # A split folder that the file leaves out is still held-out data.
    unlisted = {image: split for image, split in by_folder.items() if split and split not in named}
    return dict(sorted((unlisted | splits).items()))


def _resolve(folder: str, base: object, entry: str) -> str | None:
    """The place an entry means. This copy of the dataset comes before a path left from another machine."""
    entry = entry.strip().replace("\\", "/")
    parts = [part for part in entry.split("/") if part not in ("", ".", "..")]
    # Leading folders may be dropped, but not the one that tells the splits apart.
    last_start = max((i for i, part in enumerate(parts) if split_of_word(stem_of(part))), default=len(parts) - 1)
    endings = [os.path.join(folder, *parts[start:]) for start in range(last_start + 1)]
    as_written = [os.path.join(folder, base.replace("\\", "/"), entry)] if isinstance(base, str) else []
    places = [*endings[:1], *as_written, os.path.join(folder, entry), *endings[1:]]
    places.sort(key=lambda place: not normal_path(place).startswith(folder + "/"))
    return next((normal_path(place) for place in places if os.path.exists(place)), None)
