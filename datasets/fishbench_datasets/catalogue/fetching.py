"""Downloading a named dataset into the data folder."""

import shutil
from pathlib import Path

from filelock import FileLock

from fishbench_datasets.catalogue.manifest import Archive, Manifest
from fishbench_datasets.catalogue.recutting import recut_by_time
from fishbench_datasets.catalogue.unpacking import unpack
from fishbench_datasets.download import download
from fishbench_datasets.errors import DataError
from fishbench_datasets.places import data_folder


def fetch(manifest: Manifest) -> Path:
    """The dataset's folder, which appears whole or not at all."""
    target = data_folder() / manifest.name
    if target.exists():
        return target
    if not manifest.archives:
        raise DataError(f"{manifest.name} cannot be downloaded for you. {manifest.by_hand} Then unpack it as {target}.")
    work = data_folder() / ".downloads" / manifest.name
    work.mkdir(parents=True, exist_ok=True)
    with FileLock(work.with_suffix(".lock")):
        if not target.exists():
            unpacked, recut = work / "unpacked", work / "recut"
            for leftover in (unpacked, recut):
                shutil.rmtree(leftover, ignore_errors=True)
            try:
                for archive in manifest.archives:
                    _unpack_checked(archive, _download(archive, work), unpacked)
            except DataError as error:
                raise DataError(
                    f"{error} Try again, put the {manifest.name} dataset in {target} yourself, or set BENCH_DATA to "
                    "a folder that holds it."
                ) from error
            if manifest.videos:
                recut_by_time(unpacked, manifest.videos, recut)
            (recut if manifest.videos else unpacked).rename(target)
        shutil.rmtree(work, ignore_errors=True)
    return target


def _download(archive: Archive, folder: Path) -> Path:
    file = folder / archive.urls[0].rpartition("/")[2]
    for url in archive.urls[:-1]:
        try:
            return download(url, file, archive.checksum)
        except DataError:
            continue
    return download(archive.urls[-1], file, archive.checksum)


def _unpack_checked(archive: Archive, file: Path, folder: Path) -> None:
    try:
        contents = unpack(file, archive.keep, folder)
        if archive.contents_sha256 not in (None, contents):
            raise DataError(f"{file.name} does not hold the published files.")
    except DataError:
        file.unlink()  # or every later try would find the same bad file
        raise
