"""The files under a folder, with a stamp that changes when any of them does."""

import hashlib
import os
from typing import NamedTuple

from fishbench_datasets.errors import DataError
from fishbench_datasets.limits import MAX_FILES, MAX_FOLDER_DEPTH


class Listing(NamedTuple):
    files: list[str]  # absolute, sorted, with forward slashes
    stamp: str


def normal_path(path: str | os.PathLike[str]) -> str:
    return os.path.abspath(path).replace(os.sep, "/")


def list_files(path: str) -> Listing:
    """List a folder, following links but not loops, and passing over hidden files. A file lists as itself."""
    found: dict[str, str] = {}
    if os.path.isdir(path):
        _walk(path, (), found)
    elif os.path.isfile(path):
        found[path] = _state(os.stat(path))
    files = sorted(found)
    return Listing(files, hashlib.sha256(os.fsencode("\n".join(file + found[file] for file in files))).hexdigest())


def _state(status: os.stat_result) -> str:
    return f" {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _walk(folder: str, above: tuple[str, ...], found: dict[str, str]) -> None:
    real = os.path.realpath(folder)
    if real in above:
        return
    if len(above) > MAX_FOLDER_DEPTH:
        raise DataError(f"{folder}: folders nest deeper than the limit of {MAX_FOLDER_DEPTH}. Flatten them.")
    with os.scandir(folder) as entries:
        for entry in entries:
            path = f"{folder}/{entry.name}"
            if entry.name.startswith(".") or entry.name in ("__MACOSX", "@eaDir"):
                continue
            if entry.is_dir():
                _walk(path, (*above, real), found)
            elif entry.is_file():
                found[path] = _state(entry.stat())
            elif entry.is_symlink() and not os.path.exists(path):
                found[path] = ""  # a broken link is listed, so that reading it reports it
            if len(found) > MAX_FILES:
                raise DataError(f"{above[0] if above else folder}: over the limit of {MAX_FILES:,} files. Use a part.")
