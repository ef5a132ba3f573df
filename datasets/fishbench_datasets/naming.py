"""What file and folder names say about splits, and which files belong together."""

import re

_SPLIT_WORD = re.compile(
    r"(?:obj_|instances_)?(?:(?P<train>train(?:ing)?)|(?P<val>val(?:id(?:ation)?)?)|(?P<test>test(?:ing)?))"
    r"(?:[-_ ]?(?:\d{4}|data|set|split|images|imgs|frames|labels))?",
    re.IGNORECASE,
)
LAYOUT_FOLDERS = frozenset({"images", "labels", "jpegimages", "annotations", "masks", "data", "img"})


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
    folders = [part for part in path.split("/")[:-1] if part.casefold() not in LAYOUT_FOLDERS]
    return "/".join([*folders, stem_of(path)])
