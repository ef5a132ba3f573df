"""The images of a run: which it trains on, which choose its checkpoint, and which it is tested on."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fishbench.console import report_problems, stderr
from fishbench.errors import UsageError
from fishbench.runs.settings import Place, Settings, as_list
from fishbench.runs.tags import HARD_NEGATIVE, REAL_FISH, read_tags
from fishbench.scoring.protocol import EMPTY_FRAMES, NAMED_SOURCES, detection_cap
from fishbench_datasets.errors import DataError
from fishbench_datasets.locating import Location, locate
from fishbench_datasets.ood import Source, draw, read_source, shuffled_pool
from fishbench_datasets.reading import read_labelled
from fishbench_datasets.splits import Partition, partition
from fishbench_datasets.types import SPLITS, Sample, fingerprint

# Mining costs a prediction per image, so of a huge pool it looks through this many for each one that it picks.
_MINED_PER_PICK = 10
_OFFERED = 2000


@dataclass(frozen=True)
class Inputs:
    partition: Partition | None  # None in an audit with no labelled data
    tested: Sequence[Source]  # each with only its val and test parts
    added: dict[str, list[Sample]] = field(default_factory=dict)  # by source
    ood_val: Sequence[Sample] = ()  # of the sources mixed in
    always: Sequence[Sample] = ()  # the added images that are tagged as hard negatives
    pools: dict[str, list[Sample]] = field(default_factory=dict)  # what else --ood-pick hard chooses from
    offered: dict[str, list[Sample]] = field(default_factory=dict)  # pool images that a user can look through and tag
    tagged: Sequence[str] = ()  # tags that shaped what could be trained or validated on
    inherited: Sequence[str] = ()  # the tested sources whose images the starting run trained on

    @property
    def classes(self) -> tuple[str, ...]:
        return self.partition.dataset.classes if self.partition else ()

    @property
    def every_class(self) -> tuple[str, ...]:
        """The data's classes before --classes narrowed them."""
        return self.partition.every_class if self.partition else ()

    def split(self, name: str) -> list[Sample]:
        return self.partition.dataset.split(name) if self.partition else []

    def ood_train(self) -> list[Sample]:
        return [sample for samples in self.added.values() for sample in samples]

    def pool(self) -> list[Sample]:
        distinct = {sample.digest: sample for samples in self.pools.values() for sample in samples}
        return [distinct[digest] for digest in sorted(distinct)]

    def cap(self) -> int:
        return detection_cap(len(sample.labels) for name in SPLITS for sample in self.split(name))

    def describe(self) -> dict[str, Any]:
        if not self.partition:
            return {}
        dataset = self.partition.dataset
        return {
            "name": dataset.name,
            "classes": list(dataset.classes),
            "split_method": self.partition.method,
            "images": {name: len(self.split(name)) for name in SPLITS},
            "fingerprints": {name: fingerprint(self.split(name)) for name in SPLITS},
            "leaks_left_out": len(self.partition.leaks),
            "neighbour_share": self.partition.neighbour_share(),
            "near_duplicate_share": self.partition.near_duplicate_share(),
            "problems": len(dataset.problems),
        }


class Reader:
    """Reads and splits each set once, for the many runs of a sweep."""

    def __init__(self) -> None:
        self._sources: dict[Location, Source] = {}
        self._partitions: dict[str, Partition] = {}

    def source(self, location: Location) -> Source:
        if location not in self._sources:
            self._sources[location] = read_source(location)
            report_problems(self._sources[location].problems)
        return self._sources[location]

    def in_domain(self, data: Sequence[Location], settings: Settings, *, masks: bool, training: bool) -> Partition:
        key = repr([data, settings.group_by, settings.resplit, settings.classes, masks, training])
        if key not in self._partitions:
            self._partitions[key] = _in_domain(data, settings, masks=masks, needed=SPLITS if training else ("test",))
        return self._partitions[key]


def gather_inputs(
    settings: Settings, *, masks: bool, training: bool, reader: Reader | None = None, seen: Collection[str] = ()
) -> Inputs:
    """`seen` holds the digests of the images that the starting weights were trained on."""
    reader, tags = reader or Reader(), read_tags(settings.results)
    data = [locate(typed) for typed in as_list(settings.data)]
    mixable = [
        _locate_ood(typed) for typed in as_list(settings.ood_source) if settings.ood or typed not in NAMED_SOURCES
    ]
    divided = {location.path.resolve() for location in (*mixable, *map(locate, as_list(settings.divided)))}
    by_default = [*NAMED_SOURCES, *as_list(settings.ood_source), *as_list(settings.divided)]
    testable = [_locate_ood(typed) for typed in as_list(by_default if settings.ood_test is None else settings.ood_test)]
    refuse_writing_inside([*data, *mixable, *testable], settings.results)

    split = reader.in_domain(data, settings, masks=masks, training=training) if data or training else None
    in_domain = {sample.digest for sample in split.dataset.samples} if split else set()
    sources = {path: reader.source(each).without(in_domain) for path, each in _distinct([*mixable, *testable]).items()}

    count = round(settings.ood * len(split.dataset.split("train"))) if split else 0
    if settings.ood and not (count and mixable):
        raise UsageError(f"--ood {settings.ood:g} would add no image. Raise it, or give an --ood-source.")
    mixed = [sources[path].without(tags.marked(REAL_FISH)) for path in _distinct(mixable)] if count else []
    hard = tags.marked(HARD_NEGATIVE)
    added = draw(mixed, count, settings.seed, always=hard)
    always = [sample for samples in added.values() for sample in samples if sample.digest in hard]
    pools = {
        source.name: [each for each in shuffled_pool(source, settings.seed) if each.digest not in hard][
            : _MINED_PER_PICK * len(added[source.name])
        ]
        for source in mixed
        if settings.ood_pick == "hard"
    }
    ood_val = [sample for source in mixed for sample in source.part("val")]

    trained = {sample.digest for samples in (*added.values(), *pools.values()) for sample in samples}
    used = trained | {sample.digest for sample in ood_val} | set(seen)
    tested, offered = [], {}
    for path, location in _distinct(testable).items():
        is_divided = location.is_named or path in divided
        tested.append(sources[path].without(trained).held_out(whole=not is_divided, never_tested=used))
        if is_divided and (pool := sources[path].part("pool")):
            offered[tested[-1].name] = [each for at, each in enumerate(pool) if at < _OFFERED or each.digest in trained]
        if not tested[-1].part("test"):
            raise DataError(f"{location.path}: no image is left to test on. Give a larger fish-free folder.")
    trainable = {each.digest for path in _distinct(mixable) for each in sources[path].samples if each.split != "test"}
    tagged = [*(tags.marked(REAL_FISH) & trainable), *(f"+{each.digest}" for each in always)] if count else []
    inherited = [source.name for source in sources.values() if any(each.digest in seen for each in source.samples)]
    return Inputs(split, tested, added, ood_val, always, pools, offered, tagged, inherited)


def _locate_ood(typed: str) -> Location:
    try:
        return locate(typed)
    except DataError as error:
        if typed not in NAMED_SOURCES:
            raise
        raise DataError(f"{error} To do without it, give your own folder to --ood-source and --ood-test.") from error


def refuse_writing_inside(locations: Sequence[Location], results: Place) -> None:
    for location in locations:
        if Path(results).expanduser().resolve().is_relative_to(location.path.resolve()):
            raise UsageError(f"Results would be written inside {location.path}. Give --results a folder outside it.")


def _in_domain(data: Sequence[Location], settings: Settings, *, masks: bool, needed: Sequence[str]) -> Partition:
    if not data:
        raise UsageError("There is nothing to train on. Give --data.")
    datasets = [read_labelled(location.path, location.name) for location in data]
    split = partition(datasets, settings.group_by, resplit=settings.resplit).only_classes(as_list(settings.classes))
    dataset = split.dataset
    report_problems(dataset.problems)
    if split.leaks:
        stderr.print(f"Note: {len(split.leaks)} copies of validation or test images are left out.")
    if split.method.startswith("given") and (share := split.neighbour_share()):
        stderr.print(f"Note: {share:.0%} of the test frames have a neighbour in training. --resplit cuts them apart.")
    if shortcoming := split.shortcoming(needed):
        raise DataError(f"{dataset.name}: {shortcoming}")
    if masks and (bare := next((sample for sample in dataset.samples if not sample.has_every_outline()), None)):
        raise DataError(f"{bare.path}: has a box with no mask, and {settings.model} needs masks. Use a box model.")
    return split


def _distinct(locations: Sequence[Location]) -> dict[Path, Location]:
    """One location per place on disk, each with a name that can stand in a column of its own."""
    distinct: dict[Path, Location] = {}
    taken = {EMPTY_FRAMES}
    for location in sorted(locations, key=lambda location: not location.is_named):
        path, name = location.path.resolve(), location.name
        if path not in distinct:
            parents = (parent.name for parent in path.parents)
            while name in taken or name.startswith(("f1_", "r90_")):
                name = f"{next(parents, '') or 'ood'}-{name}"
            taken.add(name)
            distinct[path] = location._replace(name=name)
    return distinct
