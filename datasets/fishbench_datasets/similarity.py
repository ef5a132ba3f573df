"""Near-duplicate images, found in time that grows linearly with their number."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import combinations

import numpy as np

THUMBNAIL_SIDE = 32
NEAR_BITS = 4  # hashes that differ in this many of their 64 bits or fewer are near-duplicates
_SAME_SCENE_BITS = 14  # unrelated images differ in about 30
_BANDS = NEAR_BITS + 2  # so two near hashes always agree on two whole bands
_NEIGHBOURS = 16  # each hash meets this many of those it shares two bands with; all of them, outside dense clusters

_COSINES = np.cos(np.outer(np.arange(8), np.arange(THUMBNAIL_SIDE) + 0.5) * np.pi / THUMBNAIL_SIDE)
_MIRROR = (-1.0) ** np.arange(8)


def perceptual_hash(thumbnail: np.ndarray) -> int:
    """The signs of the 64 lowest frequencies, after turning the image to a standard pose, so flips hash alike."""
    spectrum = (_COSINES @ thumbnail @ _COSINES.T).round(3)
    if spectrum[0, 1] < 0:
        spectrum = spectrum * _MIRROR
    if spectrum[1, 0] < 0:
        spectrum = spectrum * _MIRROR[:, None]
    if spectrum[1, 0] > spectrum[0, 1]:
        spectrum = spectrum.T
    return int.from_bytes(np.packbits(spectrum.ravel() > 0).tobytes())


def look_alike(one: int, other: int) -> bool:
    """A far looser test than near-duplication, for images whose names already suggest that they are related."""
    return (one ^ other).bit_count() <= _SAME_SCENE_BITS


def near_pairs(looks: Sequence[int]) -> np.ndarray:
    """Index pairs (N, 2) that link near-duplicates. Equal hashes are each linked to the first of them."""
    distinct, first, inverse = np.unique(np.array(looks, np.uint64), return_index=True, return_inverse=True)
    pairs = [np.stack([first[inverse], np.arange(len(looks))], 1)]
    bands = [sum(1 << bit for bit in range(band, 64, _BANDS)) for band in range(_BANDS)]
    for one, other in combinations(bands, 2):
        keys = distinct & np.uint64(one | other)
        order = np.argsort(keys, kind="stable")
        for step in range(1, _NEIGHBOURS + 1):
            left, right = order[:-step], order[step:]
            shared = keys[left] == keys[right]
            if not shared.any():
                break
            left, right = left[shared], right[shared]
            near = np.bitwise_count(distinct[left] ^ distinct[right]) <= NEAR_BITS
            pairs.append(np.stack([first[left[near]], first[right[near]]], 1))
    linked = np.concatenate(pairs)
    return linked[linked[:, 0] != linked[:, 1]]


def has_near_duplicate(looks: Sequence[int], among: Sequence[int]) -> np.ndarray:
    """For each of `looks`, whether `among` holds a near-duplicate of it."""
    every = np.array([*among, *looks], np.uint64)
    pairs = near_pairs(every.tolist())
    # An equal hash's links go to its first holder, so `among` comes first and matches are shared by hash.
    across = pairs[(pairs < len(among)).sum(1) == 1]
    return np.isin(every[len(among) :], every[across.max(1)])


def equal_pairs(keys: Iterable[Hashable]) -> np.ndarray:
    """Index pairs (N, 2) that link each key to its first occurrence."""
    first: dict[Hashable, int] = {}
    pairs = [(first[key], index) for index, key in enumerate(keys) if first.setdefault(key, index) != index]
    return np.array(pairs, np.int64).reshape(-1, 2)


def linked_groups(count: int, *links: np.ndarray) -> list[list[int]]:
    """The sets of indices that the pairs connect."""
    pairs = np.concatenate(links)
    root = np.arange(count)
    while len(pairs := pairs[root[pairs[:, 0]] != root[pairs[:, 1]]]):
        ends = root[pairs]
        np.minimum.at(root, ends.max(1), ends.min(1))
        while (root[root] != root).any():
            root = root[root]
    groups: dict[int, list[int]] = {}
    for index, group in enumerate(root.tolist()):
        groups.setdefault(group, []).append(index)
    return list(groups.values())
