"""Which recording each image comes from, and when: read from a dataset's file names taken together."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from fishbench_datasets.naming import LAYOUT_FOLDERS, split_of_word, stem_of
from fishbench_datasets.similarity import look_alike

_ROBOFLOW_MARK = re.compile(r"(?:[_-](?:jpe?g|png|bmp|webp|tiff?))?\.rf\.[0-9a-z]+", re.IGNORECASE)
_AUGMENTED_MARK = re.compile(
    r"(?:[-_ ]+(?:aug(?:mented)?|[hv]?flip(?:ped)?|mirror(?:ed)?|rot(?:ated?)?|copy)(?:[-_ ]?\d+)?)+$", re.IGNORECASE
)
_UPLOAD_PREFIX = re.compile(r"^(?=\d*[a-f])[0-9a-f]{8}-")  # Label Studio's
_NUMBER = re.compile(r"(\d{1,18})")
_MIN_MEAN_CLIP_LENGTH = 2.5
_MIN_ALIKE_SHARE = 0.1  # of consecutive frames; unrelated photographs reach about a thousandth of that


class Origin(NamedTuple):
    """Where a frame sits in its recording. Augmented copies of a frame share one origin."""

    clip: str
    frame: int  # -1 where the name has no number


def _original_stems(stems: Sequence[str]) -> list[str]:
    """Each file's stem without the marks that exporters and augmenters add to copies."""
    stems = [_ROBOFLOW_MARK.sub("", stem) for stem in stems]
    present = set(stems)

    def unmarked(stem: str) -> str:
        # "fin_rot_001" and "pond_15_Aug_0001" only look marked: their last number counts frames, not copies.
        rest = _AUGMENTED_MARK.sub("", stem)
        return rest if rest in present or (rest[-1:].isdigit() and not stem[-3:].isdigit()) else stem

    return list(map(unmarked, stems))


def origins_of(names: Sequence[str]) -> list[Origin]:
    return origins_and_marks(names)[0]


def origins_and_marks(names: Sequence[str]) -> tuple[list[Origin], set[Origin]]:
    """Each file's origin, and the origins of which some file says that it is a copy."""
    stems = list(map(stem_of, names))
    originals = _original_stems(stems)
    origins = _origins(names, originals)
    return origins, {
        origin for origin, stem, original in zip(origins, stems, originals, strict=True) if stem != original
    }


def _origins(names: Sequence[str], stems: Sequence[str]) -> list[Origin]:
    """The last number in a name is the frame. Where that leaves clips of a frame or two, earlier ones count too."""
    places: dict[str, str] = {}
    alike: dict[tuple[str, ...], list[tuple[int, list[str]]]] = defaultdict(list)
    for row, (name, stem) in enumerate(zip(names, stems, strict=True)):
        if (folder := name.rpartition("/")[0]) not in places:
            parts = (part for part in folder.split("/") if part and part.casefold() not in LAYOUT_FOLDERS)
            places[folder] = "".join(f"{part}/" for part in parts if not split_of_word(part))
        pieces = _NUMBER.split(_UPLOAD_PREFIX.sub("", stem))  # text and numbers in turn
        alike[places[folder], *pieces[::2]].append((row, pieces))

    origins = {}
    for (place, *texts), members in alike.items():
        distinct = {tuple(pieces) for _, pieces in members}
        last = start = 2 * len(texts) - 3
        while start > 1 and len({each[:start] for each in distinct}) * _MIN_MEAN_CLIP_LENGTH > len(distinct) >= 10:
            start -= 2
        times = sorted(distinct, key=lambda each: list(map(int, each[1::2]))) if start < last else ()
        ranks = {each: rank for rank, each in enumerate(times)}
        for row, pieces in members:
            frame = -1 if last < 0 else int(pieces[last]) if start == last else ranks[tuple(pieces)]
            clip = pieces if last < 0 else pieces[:start] + pieces[start + 1 :: 2]
            origins[row] = Origin(place + "".join(clip), frame)
    return [origins[row] for row in range(len(names))]


def recordings(origins: Sequence[Origin], looks: Sequence[int]) -> set[str]:
    """The clips whose consecutive frames often look alike. The others are unrelated photographs, numbered."""
    by_clip: dict[str, list[int]] = defaultdict(list)
    for (clip, _), look in sorted(dict(zip(origins, looks, strict=True)).items()):
        by_clip[clip].append(look)
    return {
        clip
        for clip, in_time in by_clip.items()
        if sum(look_alike(*pair) for pair in pairwise(in_time)) >= max(2, _MIN_ALIKE_SHARE * len(in_time))
    }
