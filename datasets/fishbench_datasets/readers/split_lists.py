"""Files that list a split's images: train.txt, val.csv and the like."""

import csv
import os
from collections.abc import Iterator

from fishbench_datasets.images import is_image
from fishbench_datasets.listing import normal_path
from fishbench_datasets.naming import split_of_word, stem_of
from fishbench_datasets.readers.collector import Collector
from fishbench_datasets.readers.locating import PathFinder
from fishbench_datasets.types import SPLITS

_ID_COLUMNS = ("id", "image", "filename", "file_name")


def splits_from_lists(collector: Collector, files: list[str], images: list[str]) -> dict[str, str | None]:
    """The split of each listed image. Where one is in two lists, the held-out split wins."""
    tables = (file for file in files if file.lower().endswith((".txt", ".csv")))
    lists = [(split, file) for file in tables if (split := split_of_word(stem_of(file)))]
    # VOC repeats its lists for each task; only those in Main cover every image.
    lists = [each for each in lists if "/imagesets/main/" in each[1].lower()] or lists
    finder = PathFinder(images if lists else ())
    lists.sort(key=lambda each: SPLITS.index(each[0]))
    return {image: split for split, file in lists for image in images_in_list(collector, file, finder)}


def images_in_list(collector: Collector, file: str, finder: PathFinder) -> list[str]:
    collector.watch(file)
    images = []
    for line, written in _entries(collector, file):
        matches = finder.matches(written)
        if len(matches) != 1 and is_image(written) and "\0" not in written:
            beside = normal_path(os.path.join(os.path.dirname(file), written.replace("\\", "/")))
            matches = collector.watch(beside) or matches
        if len(matches) == 1:
            images.append(matches[0])
        elif matches:
            collector.refuse(file, f"{written} could be any of {len(matches)} images. Give its folder too.", line)
        else:
            collector.note(file, f"{written[:200]!r} is listed but missing, left out", line)
    return images


def _entries(collector: Collector, file: str) -> Iterator[tuple[int, str]]:
    lines = list(enumerate((collector.text(file) or "").splitlines(), 1))
    if file.lower().endswith(".csv"):
        lines = _id_column(collector, file, lines)
    for line, text in lines:
        if (written := text.strip().strip('"')) and not written.startswith("#"):
            yield line, written


def _id_column(collector: Collector, file: str, lines: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """The cells under the first header that names the images. That header also shows the separator."""
    try:
        for position, (_, text) in enumerate(lines):
            for separator in ",;\t|":
                header = [cell.strip().lower() for cell in next(csv.reader([text], delimiter=separator), [])]
                if column := [index for index, cell in enumerate(header) if cell in _ID_COLUMNS]:
                    rows = (
                        (line, next(csv.reader([row], delimiter=separator), [])) for line, row in lines[position + 1 :]
                    )
                    return [(line, cells[column[0]]) for line, cells in rows if len(cells) > column[0]]
        collector.refuse(file, "has no ID column. Name the column of image names ID.")
    except csv.Error as error:
        collector.refuse(file, f"is not a CSV file ({error}). Save it again.")
    return []
