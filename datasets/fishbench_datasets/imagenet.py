"""Telling ImageNet's fish from its other classes, in each of its usual layouts."""

import io
import re
import tarfile
from collections.abc import Sequence
from pathlib import Path

from fishbench_datasets.errors import DataError
from fishbench_datasets.listing import list_files, normal_path
from fishbench_datasets.naming import stem_of
from fishbench_datasets.types import Sample

FISH_WNIDS = frozenset({
    "n01440764", "n01443537", "n01484850", "n01491361", "n01494475", "n01496331", "n01498041", "n02514041",
    "n02526121", "n02536864", "n02606052", "n02607072", "n02640242", "n02641379", "n02643566", "n02655020",
})  # fmt: skip
_WNID = re.compile(r"(?<![a-z0-9])n\d{8}(?!\d)")
_OFFICIAL_NAME = re.compile(r"ILSVRC2012_(val|test)_\d{8}", re.IGNORECASE)
_DEVKIT_FILES = ("meta.mat", "ILSVRC2012_validation_ground_truth.txt")


def without_fish(samples: Sequence[Sample], folder: Path) -> list[Sample]:
    """Leave out ImageNet's fish, and those of its images whose class is not published."""
    wnids = [_WNID.findall(sample.path) for sample in samples]
    unknown = {
        row for row, sample in enumerate(samples) if not wnids[row] and _OFFICIAL_NAME.match(stem_of(sample.name))
    }
    classes = _validation_classes(folder) if unknown else {}
    for row in unknown:
        wnids[row] = classes.get(stem_of(samples[row].name).upper(), [])
    if unknown and not any(wnids[row] for row in unknown):
        raise DataError(
            f"{folder}: holds ImageNet images but not their classes, so its fish cannot be left out. "
            "Put ILSVRC2012_devkit_t12.tar.gz or LOC_val_solution.csv in it."
        )
    return [
        each
        for row, each in enumerate(samples)
        if FISH_WNIDS.isdisjoint(wnids[row]) and (wnids[row] or row not in unknown)
    ]


def _validation_classes(folder: Path) -> dict[str, list[str]]:
    """Image stem, in upper case, to its classes: from Kaggle's table, the box annotations or the devkit."""
    files = {file.rpartition("/")[2]: Path(file) for file in list_files(normal_path(folder)).files}
    try:
        if table := files.get("LOC_val_solution.csv"):
            rows = table.read_text("utf-8-sig").splitlines()
            return {name[0].upper(): _WNID.findall(row) for row in rows if (name := _OFFICIAL_NAME.search(row))}
        if all(name in files for name in _DEVKIT_FILES):
            return _from_devkit(*(files[name].read_bytes() for name in _DEVKIT_FILES))
        if packed := files.get("ILSVRC2012_devkit_t12.tar.gz"):
            with tarfile.open(packed) as devkit:
                streams = (devkit.extractfile(f"ILSVRC2012_devkit_t12/data/{name}") for name in _DEVKIT_FILES)
                return _from_devkit(*(stream.read() for stream in streams if stream))
        boxes = (file for name, file in files.items() if name.endswith(".xml") and _OFFICIAL_NAME.match(name))
        return {file.stem.upper(): _WNID.findall(file.read_text("utf-8")) for file in boxes}
    except (tarfile.TarError, KeyError, ValueError, EOFError) as error:
        raise DataError(f"{folder}: its list of ImageNet's classes is damaged ({error}). Download it again.") from error


def _from_devkit(meta: bytes, truth: bytes) -> dict[str, list[str]]:
    from scipy.io import loadmat  # slow to import, and only this layout needs it

    synsets = loadmat(io.BytesIO(meta), squeeze_me=True)["synsets"]
    wnid_of = {int(number): str(wnid) for number, wnid in zip(synsets["ILSVRC2012_ID"], synsets["WNID"], strict=True)}
    return {f"ILSVRC2012_VAL_{line:08}": [wnid_of[int(number)]] for line, number in enumerate(truth.split(), 1)}
