"""Telling ImageNet's fish from its other classes."""

import re
from collections.abc import Sequence

from fishbench_datasets.types import Sample

FISH_WNIDS = frozenset(
    [
        "n01440764",
        "n01443537",
        "n01484850",
        "n01491361",
        "n01494475",
        "n01496331",
        "n01498041",
        "n02514041",
        "n02526121",
        "n02536864",
        "n02606052",
        "n02607072",
        "n02640242",
        "n02641379",
        "n02643566",
        "n02655020",
    ]
)
_WNID = re.compile(r"(?<![a-z0-9])n\d{8}(?!\d)")


def without_fish(samples: Sequence[Sample]) -> list[Sample]:
    return [sample for sample in samples if FISH_WNIDS.isdisjoint(_WNID.findall(sample.path))]
