"""Exact and augmented copies of held-out images."""

from collections.abc import Collection, Sequence

import numpy as np

from fishbench_datasets.origins import Origin
from fishbench_datasets.similarity import equal_pairs, linked_groups, look_alike
from fishbench_datasets.types import SPLITS, Sample

_MIN_RENUMBERED = 5


def find_leaks(
    samples: Sequence[Sample], origins: Sequence[tuple[int, Origin]], marked: Collection[Origin]
) -> dict[int, int]:
    """Row of each copy -> row of the image in a more held-out split that it copies.

    `origins` are (dataset number, origin). Equal names alone prove nothing, as each split may count from 0001.jpg:
    one of the files must be marked as a copy.
    """

    def namesakes(keys: Sequence[object]) -> np.ndarray:
        return equal_pairs(key if origins[row][1] in marked else row for row, key in enumerate(keys))

    def alike(pairs: np.ndarray) -> np.ndarray:
        return pairs[[look_alike(samples[one].look, samples[other].look) for one, other in pairs.tolist()]]

    within = namesakes(origins)
    across_splits = within[[samples[one].split != samples[other].split for one, other in within.tolist()]]
    held_out = sum(sample.split != "train" for sample in samples)
    # Roboflow marks every file, so there the names of most held-out images can recur by mere numbering.
    if len(across_splits) >= max(_MIN_RENUMBERED, held_out / 2) and len(alike(across_splits)) < len(across_splits) / 10:
        within = alike(within)
    between_sets = alike(namesakes([origin for _, origin in origins]))
    same_bytes = equal_pairs(sample.digest or row for row, sample in enumerate(samples))

    leaks = {}
    for group in linked_groups(len(samples), within, between_sets, same_bytes):
        if len(group) > 1:
            original = max(group, key=lambda row: SPLITS.index(samples[row].split or "train"))
            leaks.update({row: original for row in group if samples[row].split != samples[original].split})
    return leaks
