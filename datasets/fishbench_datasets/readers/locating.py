"""Finding the file that an annotation names, when the name was written on another machine."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from urllib.parse import unquote

from fishbench_datasets.naming import pairing_key, stem_of


def folded(name: str) -> str:
    """A path as file systems that ignore case and accent encoding see it."""
    return unicodedata.normalize("NFC", name.strip().replace("\\", "/")).casefold()


class PathFinder:
    """Looks paths up by their ends: the same base name, and as many of the same folders as possible."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._by_ending: dict[str, list[str]] = {}
        self._by_stem: dict[str, list[str]] = {}
        for path in paths:
            parts = folded(path).split("/")
            self._by_stem.setdefault(stem_of(parts[-1]), []).append(path)
            for length in range(1, min(len(parts), 4) + 1):
                self._by_ending.setdefault("/".join(parts[-length:]), []).append(path)

    def matches(self, written: str) -> list[str]:
        """The best matches: none, one, or several when the name is ambiguous."""
        for spelling in dict.fromkeys((written, unquote(written))):
            parts = folded(spelling).split("/")
            endings = (self._by_ending.get("/".join(parts[-length:])) for length in range(4, 0, -1))
            if found := next(filter(None, endings), None) or self._by_stem.get(parts[-1]):
                ending = "/" + spelling.replace("\\", "/").removeprefix("./").lstrip("/")
                whole = [path for path in found if path == spelling]
                return whole or [path for path in found if ("/" + path).endswith(ending)] or found
        return []


def pair_files(images: Iterable[str], annotations: Iterable[str]) -> dict[str, str]:
    """Each image's annotation file: the one of the same stem, beside it or in the matching labels folder."""
    exact: dict[str, str] = {}
    for file in annotations:
        exact.setdefault(pairing_key(file), file)
    loose = {folded(key): file for key, file in exact.items()}
    keys = {image: pairing_key(image) for image in images}
    return {image: match for image, key in keys.items() if (match := exact.get(key) or loose.get(folded(key)))}


def pair_by_stem(images: Collection[str], annotations: Collection[str]) -> dict[str, str]:
    """For labels in a folder of any name: pair the files whose stem no other image or annotation file has."""
    uses = Counter(stem_of(path) for path in (*images, *annotations))
    files = {stem_of(file): file for file in annotations}
    return {image: files[stem] for image in images if (stem := stem_of(image)) in files and uses[stem] == 2}
