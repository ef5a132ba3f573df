"""Train, validation and test splits that keep a video's neighbouring frames and a frame's copies on one side."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from fishbench_datasets.errors import DataError
from fishbench_datasets.leaks import find_leaks
from fishbench_datasets.origins import Origin, origins_and_marks, recordings
from fishbench_datasets.similarity import equal_pairs, has_near_duplicate, linked_groups, near_pairs
from fishbench_datasets.types import SPLITS, Dataset, Sample

TIME_BLOCKS = ("train", "train", "test", "train", "train", "val", "train", "train", "test", "train")
GAP_FRAMES = 2  # training frames this close to a held-out block are dropped
_SHARES = {"train": 0.7, "val": 0.1, "test": 0.2}
_MIN_GROUPS = 8
_MAX_GROUP_SHARE = 0.5


@dataclass(frozen=True)
class Partition:
    """A dataset in which every sample has its split, and what was set aside to get there."""

    dataset: Dataset
    method: str
    leaks: Sequence[tuple[Sample, Sample]]  # (left out, the held-out image that it copies)
    gap_frames: int
    augmented_copies: int  # images that repeat another's frame
    every_class: tuple[str, ...]  # including those that only_classes dropped
    origins: Sequence[Origin]  # of each sample

    def only_classes(self, wanted: Sequence[str]) -> "Partition":
        return replace(self, dataset=self.dataset.only_classes(wanted))

    def neighbour_share(self) -> float:
        """The share of test images whose next or previous frame in a recording is in training."""
        placed = list(zip(self.origins, self.dataset.samples, strict=True))
        seen = [(origin, sample.look) for origin, sample in placed if sample.digest]
        filmed = recordings([origin for origin, _ in seen], [look for _, look in seen])
        trained = {origin for origin, sample in placed if sample.split == "train" and origin.clip in filmed}
        test = [origin for origin, sample in placed if sample.split == "test"]
        # One name on both sides means that each split counts from one, so the numbers are not times.
        timed = set(test) - trained
        beside = sum(
            (clip, frame) in timed and bool({(clip, frame - 1), (clip, frame + 1)} & trained) for clip, frame in test
        )
        return beside / len(test) if test else 0.0

    def shortcoming(self, needed: Sequence[str] = SPLITS) -> str | None:
        """Why a run cannot use these splits, if it cannot."""
        if absent := next((sample for sample in self.dataset.samples if not sample.path), None):
            return f"{absent.name} is not beside its annotations. Give the folder with both."
        for name in needed:
            if not any((~sample.crowd).any() for sample in self.dataset.split(name)):
                count = len(self.dataset.split(name))
                return (
                    f"its {name} split ({count} images) has no labelled fish. Add images, or give the splits yourself."
                )
        return None

    def near_duplicate_share(self) -> float:
        """The share of test images that have a near-duplicate in training."""
        test, train = ([sample.look for sample in self.dataset.split(name)] for name in ("test", "train"))
        if not all(sample.digest for sample in self.dataset.samples):
            return 0.0  # annotations with no images to compare
        return float(has_near_duplicate(test, train).mean()) if test else 0.0


def partition(datasets: Sequence[Dataset], group_by: str | None = None, *, resplit: bool = False) -> Partition:
    """Split each dataset on its own, join them, and leave out the copies of held-out images."""
    classes = list(dict.fromkeys(name for dataset in datasets for name in dataset.classes))
    samples: list[Sample] = []
    methods, origins, marked, augmented_copies = [], [], set(), 0
    for number, dataset in enumerate(datasets):
        given = dataset.with_classes(classes).samples
        own_origins, own_marks = origins_and_marks([sample.name for sample in given])
        marked |= own_marks
        augmented_copies += sum(origin in own_marks for origin in own_origins) - len(own_marks)
        splits, method = _complete_splits(given, own_origins, group_by, resplit)
        methods.append(method)
        for sample, split, origin, block in zip(given, splits, own_origins, time_blocks(own_origins), strict=True):
            if split:
                samples.append(replace(sample, split=split, block=f"{number}/{origin.clip}/{block}"))
                origins.append((number, origin))
    gap_frames = sum(len(dataset.samples) for dataset in datasets) - len(samples)
    leaks = find_leaks(samples, origins, marked)
    kept = [row for row in range(len(samples)) if row not in leaks]
    joined = Dataset(
        "+".join(dataset.name for dataset in datasets),
        "+".join(dict.fromkeys(dataset.format for dataset in datasets)),
        tuple(classes),
        [samples[row] for row in kept],
        datasets[0].category_ids if len(datasets) == 1 else {},
        [problem for dataset in datasets for problem in dataset.problems],
    )
    return Partition(
        joined,
        "+".join(dict.fromkeys(methods)),
        [(samples[copy], samples[original]) for copy, original in leaks.items()],
        gap_frames,
        augmented_copies,
        joined.classes,
        [Origin(f"{number}/{clip}", frame) for number, (clip, frame) in (origins[row] for row in kept)],
    )


def time_blocks(origins: Sequence[Origin]) -> list[int]:
    """Which tenth of its clip each frame is in."""
    return [rank * len(TIME_BLOCKS) // length for rank, length in _ranks(origins)]


def split_by_time(origins: Sequence[Origin], plan: Sequence[str] = TIME_BLOCKS) -> list[str | None]:
    """Each frame's split by its block of time; None for the training frames that border another split."""
    splits: list[str | None] = []
    for rank, length in _ranks(origins):
        around = range(max(rank - GAP_FRAMES, 0), min(rank + GAP_FRAMES + 1, length))
        split = plan[rank * len(plan) // length]
        borders = split == "train" and any(plan[near * len(plan) // length] != "train" for near in around)
        splits.append(None if borders else split)
    return splits


def _ranks(origins: Sequence[Origin]) -> list[tuple[int, int]]:
    """Each frame's position among the distinct frames of its clip, and their number."""
    frames: dict[str, list[int]] = {}
    for clip, frame in sorted(set(origins)):
        frames.setdefault(clip, []).append(frame)
    return [(bisect_left(frames[clip], frame), len(frames[clip])) for clip, frame in origins]


def _complete_splits(
    samples: Sequence[Sample], origins: Sequence[Origin], group_by: str | None, resplit: bool
) -> tuple[list[str | None], str]:
    """Keep the given splits, and cut those that are missing out of the training images."""
    splits: list[str | None] = ["train" if resplit else sample.split or "train" for sample in samples]
    if "train" not in splits and len(set(splits)) == 1:
        return ["test"] * len(splits), "given"
    if "test" not in splits:  # the images that the user held out make the honest test
        splits = ["test" if split == "val" else split for split in splits]
    missing = [split for split in SPLITS if split not in splits]
    rows = [row for row, split in enumerate(splits) if split == "train"]
    if not missing or not rows:
        return splits, "given"
    cut, method = _cut([samples[row] for row in rows], [origins[row] for row in rows], missing, group_by)
    for row, split in zip(rows, cut, strict=True):
        splits[row] = split
    return splits, method if len(missing) == 2 else f"given, {missing[0]} {method}"


def _cut(
    samples: Sequence[Sample], origins: Sequence[Origin], wanted: Sequence[str], group_by: str | None
) -> tuple[list[str | None], str]:
    shares = {split: _SHARES[split] for split in wanted}
    shares = {"train": 1 - sum(shares.values()), **shares}
    copies = equal_pairs(sample.digest or sample.name for sample in samples), equal_pairs(origins)
    if group_by:
        groups = linked_groups(len(samples), *copies, equal_pairs(_group_key(each.name, group_by) for each in samples))
        if len(groups) < len(shares):
            raise DataError(f"--group-by {group_by} makes {len(groups)} group(s), too few to split. Group more finely.")
        return _deal(samples, groups, shares), "by group"

    clips = equal_pairs(origin.clip for origin in origins)
    alike = near_pairs([sample.look for sample in samples])
    # One fixed camera makes all its clips look alike; they are then still kept whole.
    for links, method in (((clips, alike), "by scene"), ((clips,), "by clip")):
        groups = linked_groups(len(samples), *copies, *links)
        if len(groups) >= _MIN_GROUPS and max(map(len, groups)) <= _MAX_GROUP_SHARE * len(samples):
            return _deal(samples, groups, shares), method

    splits = split_by_time(origins, [split if split in shares else "train" for split in TIME_BLOCKS])
    # Clips too short for gaps are dealt whole or, where there are no others, block by block.
    lengths = Counter(clip for clip, _ in set(origins))
    short = [row for row, origin in enumerate(origins) if lengths[origin.clip] < 3 * len(TIME_BLOCKS)]
    blocks = time_blocks(origins) if len(short) == len(samples) else [0] * len(samples)
    groups = linked_groups(len(short), equal_pairs((origins[row].clip, blocks[row]) for row in short))
    for row, split in zip(short, _deal([samples[row] for row in short], groups, shares), strict=True):
        splits[row] = split
    return splits, "by time"


def _group_key(name: str, group_by: str) -> str:
    if group_by in ("folder", "image"):
        return name.rpartition("/")[0] if group_by == "folder" else name
    try:
        match = re.search(group_by, name)
    except re.error as error:
        raise DataError(f"--group-by {group_by} is not 'folder', 'image' or a regular expression: {error}.") from error
    if not match:
        raise DataError(f"--group-by {group_by} does not match {name}. It must match every image's path.")
    return "/".join(map(str, match.groups())) or match[0]


def _deal(samples: Sequence[Sample], groups: Sequence[Sequence[int]], shares: Mapping[str, float]) -> list[str | None]:
    """Give each group to the split furthest behind its share. Groups with fish go round first, so all get some."""
    splits: list[str | None] = [None] * len(samples)

    def shuffled(group: Sequence[int]) -> tuple[bool, str]:
        is_large = len(group) > min(shares.values()) * len(samples)  # it would overfill a held-out split
        return not is_large, min(samples[row].digest or samples[row].name for row in group)

    for with_fish in (True, False):
        filled = dict.fromkeys(shares, 0)
        alike = [group for group in groups if any(len(samples[row].labels) for row in group) == with_fish]
        for position, group in enumerate(sorted(alike, key=shuffled)):
            unserved = [split for split in shares if not filled[split]]
            choices = unserved if with_fish and len(alike) - position <= len(unserved) else shares
            split = min(choices, key=lambda split: (filled[split] + len(group) / 2) / shares[split])
            filled[split] += len(group)
            for row in group:
                splits[row] = split
    return splits
