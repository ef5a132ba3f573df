"""Fish-free sources: dividing each into pool, validation and test parts, and drawing from the pools."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from fishbench_datasets.errors import DataError
from fishbench_datasets.imagenet import without_fish
from fishbench_datasets.locating import Location
from fishbench_datasets.origins import origins_of, recordings
from fishbench_datasets.reading import read_unlabelled
from fishbench_datasets.similarity import equal_pairs, linked_groups, near_pairs
from fishbench_datasets.types import Problem, Sample, fingerprint

# Tenths of a source. In this order they also cut a long recording, with few borders between the parts.
_TENTHS = ("pool",) * 5 + ("val",) + ("test",) * 4


@dataclass(frozen=True)
class Source:
    name: str
    samples: Sequence[Sample]  # each with its part as `split`
    edition: str = ""  # size and hash: tells a full set from a sample of it, and one download from another
    fish_left_out: int = 0
    problems: Sequence[Problem] = ()

    def part(self, name: str) -> list[Sample]:
        return [sample for sample in self.samples if sample.split == name]

    def without(self, digests: Collection[str]) -> "Source":
        return replace(self, samples=[sample for sample in self.samples if sample.digest not in digests])

    def held_out(self, *, whole: bool, never_tested: Collection[str]) -> "Source":
        """Only the val and test parts or, for a source that is tested whole, every image as a test image."""
        samples = [replace(sample, split="test") for sample in self.samples] if whole else self.samples
        kept = [
            each
            for each in samples
            if each.split == "val" or (each.split == "test" and each.digest not in never_tested)
        ]
        return replace(self, samples=kept)


def read_source(location: Location) -> Source:
    dataset = read_unlabelled(location.path)
    fish_free = without_fish(dataset.samples, location.path)
    divided = divide(fish_free)
    edition = f"{len(divided)}@{fingerprint(divided)[:8]}"
    return Source(location.name, divided, edition, len(dataset.samples) - len(fish_free), dataset.problems)


def divide(samples: Sequence[Sample]) -> list[Sample]:
    """Give each distinct image its part by content hash. Near-duplicates and the frames of a clip go together."""
    distinct = sorted({sample.digest: sample for sample in samples}.values(), key=lambda sample: sample.digest)
    origins = origins_of([sample.name for sample in distinct])
    filmed = recordings(origins, [sample.look for sample in distinct])
    clips = equal_pairs(
        sample.block or (origin.clip if origin.clip in filmed else sample.digest)
        for sample, origin in zip(distinct, origins, strict=True)
    )
    divided = []
    for rows in linked_groups(len(distinct), clips, near_pairs([sample.look for sample in distinct])):
        group = [distinct[row] for row in rows]
        key = group[0].digest
        if len(group) < max(len(_TENTHS), len(distinct) / len(_TENTHS)):
            part = _TENTHS[int(key[:8], 16) * len(_TENTHS) >> 32]
            divided += [replace(sample, split=part, block=key[:16]) for sample in group]
            continue
        # One long recording would fill a single part, so it is cut into blocks of time.
        for position, sample in enumerate(distinct[row] for row in sorted(rows, key=origins.__getitem__)):
            tenth = position * len(_TENTHS) // len(group)
            divided.append(replace(sample, split=_TENTHS[tenth], block=f"{key[:16]}/{tenth}"))
    return divided


def shuffled_pool(source: Source, seed: int) -> list[Sample]:
    return sorted(source.part("pool"), key=lambda each: hashlib.sha256(f"{seed} {each.digest}".encode()).digest())


def draw(sources: Sequence[Source], count: int, seed: int, always: Collection[str] = ()) -> dict[str, list[Sample]]:
    """`count` pool images in equal shares. Under one seed, a smaller draw is part of every larger one.

    The pool images whose digests are in `always` come first, and are all drawn even if that exceeds a share.
    """
    queues = {
        source.name: iter(sorted(shuffled_pool(source, seed), key=lambda each: each.digest not in always))
        for source in sorted(sources, key=lambda source: source.name)
    }
    names = list(queues)
    drawn: dict[str, list[Sample]] = {name: [] for name in names}
    taken: set[str] = set()
    for turn in range(count):
        name = names[turn % len(names)]
        sample = next((sample for sample in queues[name] if sample.digest not in taken), None)
        if sample is None:
            share = len(range(names.index(name), count, len(names)))
            raise DataError(
                f"Too few OOD images: {name} must supply {share} of the {count}, but its pool (half of the source) "
                f"has {len(drawn[name])}. Lower --ood or give a larger --ood-source."
            )
        taken.add(sample.digest)
        drawn[name].append(sample)
    for name, rest in queues.items():
        drawn[name] += [sample for sample in rest if sample.digest in always and sample.digest not in taken]
        taken.update(sample.digest for sample in drawn[name])
    return drawn
