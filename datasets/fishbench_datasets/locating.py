"""From what a user typed after --data or --ood-source to a place on disk."""

from pathlib import Path
from typing import NamedTuple

from fishbench_datasets.catalogue.manifest import manifests
from fishbench_datasets.errors import DataError
from fishbench_datasets.places import data_folder


class Location(NamedTuple):
    name: str
    path: Path
    is_named: bool  # a set in the data folder, as opposed to a path


def locate(typed: str) -> Location:
    """A bare name means the set of that name in the data folder, then a path, then a download from the catalogue."""
    path = Path(typed).expanduser()
    if not typed.strip():
        raise DataError("A dataset's name or path is empty. Give a folder, or leave the option out.")
    if path.name == typed != "..":
        for name in (typed, typed.lower()):
            if (data_folder() / name).exists():
                return Location(name, data_folder() / name, True)
    if path.exists():
        whole = path.resolve()
        return Location(whole.name if path.is_dir() else f"{whole.parent.name}-{whole.stem}", path, False)
    if manifest := manifests().get(typed.lower()):
        from fishbench_datasets.catalogue.fetching import fetch  # its HTTP client is slow to import

        return Location(manifest.name, fetch(manifest), True)
    raise DataError(f"{typed}: no such folder or file, here or in {data_folder()}. Check the path, or set BENCH_DATA.")
