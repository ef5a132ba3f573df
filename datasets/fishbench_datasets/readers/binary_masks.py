"""A binary mask per image, as in DeepFish: images/ and masks/, with splits in train.csv, val.csv and test.csv."""

import re
from collections.abc import Iterator

import numpy as np

from fishbench_datasets.errors import DataError
from fishbench_datasets.images import is_image, load_rgb
from fishbench_datasets.masks import encode_mask
from fishbench_datasets.naming import split_of_path
from fishbench_datasets.readers.collector import Collector, Labelled
from fishbench_datasets.readers.locating import pair_files
from fishbench_datasets.readers.split_lists import splits_from_lists

_MASK_FOLDER = re.compile(r"(^|/)masks/", re.IGNORECASE)
_MAX_FISH_PER_MASK = 10_000


def read(collector: Collector) -> bool:
    # The whole of DeepFish also holds Localization, whose masks mark only a point on each fish.
    files = [file for file in collector.files if "/Segmentation/" in "/" + collector.relative(file)] or collector.files
    masks = {file for file in files if is_image(file) and _MASK_FOLDER.search(collector.relative(file))}
    images = [file for file in files if is_image(file) and file not in masks] if masks else []
    if not (mask_of := pair_files(images, sorted(masks))):
        return False
    splits = splits_from_lists(collector, files, images)
    # In DeepFish the folder `valid` means "has fish", beside `empty`.
    by_folder = not splits and not any("/empty/" in "/" + collector.relative(image) for image in images)
    label = collector.label("fish")
    for image, picture in collector.pictures(images).items():
        name = collector.relative(image)
        if image not in mask_of:
            collector.note(image, "has no mask, left out")
            continue
        try:
            levels = load_rgb(mask_of[image]).max(2)
            if collector.agrees_in_size(mask_of[image], name, picture, (levels.shape[1], levels.shape[0])):
                split = split_of_path(name) if by_folder else splits.get(image)
                fish = list(_fish(levels > levels.max() // 2, label, mask_of[image]))
                collector.add(image, picture, fish, file=mask_of[image], split=split)
        except DataError as error:
            collector.refuse(mask_of[image], str(error).removeprefix(f"{mask_of[image]}: "))
    return True


def _fish(mask: np.ndarray, label: int, file: str) -> Iterator[Labelled]:
    """Each connected region is one fish."""
    from scipy import ndimage  # slow to import, and only this format needs it

    regions, count = ndimage.label(mask, np.ones((3, 3)))
    if count > _MAX_FISH_PER_MASK:
        raise DataError(f"{file}: has {count} regions, so it is not a binary mask of fish. Replace it.")
    for number, (rows, columns) in enumerate(ndimage.find_objects(regions), 1):
        yield Labelled(label, (columns.start, rows.start, columns.stop, rows.stop), encode_mask(regions == number))
