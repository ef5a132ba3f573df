"""What file and folder names say about split, clip, time and copies."""

import re
from typing import NamedTuple

_SPLIT_WORD = re.compile(
    r"(?:obj_|instances_)?(?:(?P<train>train(?:ing)?)|(?P<val>val(?:id(?:ation)?)?)|(?P<test>test(?:ing)?))"
    r"(?:[-_ ]?(?:\d{4}|data|set|images))?",
    re.IGNORECASE,
)
_ROBOFLOW_COPY = re.compile(r"(?:[_-](?:jpe?g|png|bmp|webp|tiff?))?(?:\.rf\.[0-9a-z]+)", re.IGNORECASE)
_AUGMENTED_COPY = re.compile(
    r"(?:[-_ ]+(?:aug(?:mented)?|[hv]?flip(?:ped)?|mirror(?:ed)?|rot(?:ated?)?|copy)(?:[-_ ]?\d+)?)+$", re.IGNORECASE
)
_UPLOAD_PREFIX = re.compile(r"^(?=\d*[a-f])[0-9a-f]{8}-")  # Label Studio's
_FRAME = re.compile(r"(.*?)(\d{1,18})(\D{0,12})")
_LAYOUT_FOLDERS = frozenset({"images", "labels", "jpegimages", "annotations", "masks", "data", "img"})


class Origin(NamedTuple):
    """Where a frame sits in its recording. Augmented copies of a frame share one origin."""

    clip: str
    frame: int


def split_of_word(word: str) -> str | None:
    match = _SPLIT_WORD.fullmatch(word.strip())
    return match.lastgroup if match else None


def split_of_path(name: str) -> str | None:
    """The split that the innermost split-like folder of a relative path names."""
    return next(filter(None, map(split_of_word, reversed(name.split("/")[:-1]))), None)


def stem_of(path: str) -> str:
    base = path.rpartition("/")[2]
    return base.rpartition(".")[0] or base


def pairing_key(path: str) -> str:
    """Equal for an image and its label file, whichever way the images/ and labels/ folders are nested."""
    folders = [part for part in path.split("/")[:-1] if part.casefold() not in _LAYOUT_FOLDERS]
    return "/".join([*folders, stem_of(path)])


def original_stem(name: str) -> str:
    """The file's stem without the marks that exporters and augmenters add to copies."""
    return _AUGMENTED_COPY.sub("", _ROBOFLOW_COPY.sub("", stem_of(name)))


def is_marked_copy(name: str) -> bool:
    return original_stem(name) != stem_of(name)


def origin_of(name: str) -> Origin:
    folders = [
        part for part in name.split("/")[:-1] if not split_of_word(part) and part.casefold() not in _LAYOUT_FOLDERS
    ]
    stem = _UPLOAD_PREFIX.sub("", original_stem(name))
    match = _FRAME.fullmatch(stem)
    clip, frame = (match[1] + match[3], int(match[2])) if match else (stem, -1)
    return Origin("/".join([*folders, clip]), frame)
