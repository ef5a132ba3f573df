"""One small TOML file per named dataset."""

import tomllib
from dataclasses import dataclass
from functools import cache
from importlib.resources import files


@dataclass(frozen=True)
class Archive:
    urls: list[str]  # mirrors of one file, tried in order
    keep: dict[str, str]  # folder in the archive -> folder in the dataset; "*" is any one folder; the first match wins
    checksum: str | None = None  # of the archive
    contents_sha256: str | None = None  # of the files kept, where the archive's own bytes may change


@dataclass(frozen=True)
class Manifest:
    name: str
    about: str
    licence: str
    credit: str
    size: str = ""
    archives: tuple[Archive, ...] = ()
    by_hand: str = ""  # where to get a set that cannot be downloaded
    videos: dict[str, str] | None = None  # for a set that is cut anew by time: clip in the export -> its short name


@cache
def manifests() -> dict[str, Manifest]:
    found = {}
    for file in sorted((files(__package__) / "manifests").iterdir(), key=lambda file: file.name):
        fields = tomllib.loads(file.read_text("utf-8"))
        archives = tuple(Archive(**archive) for archive in fields.pop("archives", ()))
        name = file.name.removesuffix(".toml")
        found[name] = Manifest(name=name, archives=archives, **fields)
    return found
