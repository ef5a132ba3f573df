"""Which images each of a run's models trains on, stops on and is tested on."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fishbench.classifier.settings import ClassifierSettings
from fishbench.errors import UsageError
from fishbench_adapters.classifiers.models import ClassifierSpec
from fishbench_datasets.classes import ClassSet, Example
from fishbench_datasets.errors import DataError
from fishbench_datasets.similarity import has_near_duplicate

_FLIPS = 4  # none, left to right, top to bottom, both
_VALIDATION_PARTS = 7


class View(NamedTuple):
    example: Example
    flip: int = 0

    @property
    def key(self) -> str:
        return f"{self.example.sample.digest} {self.flip}"


@dataclass(frozen=True)
class Fold:
    train: Sequence[View]
    val: Sequence[View]
    test: Sequence[View]


def plan_folds(
    found: ClassSet, other: ClassSet | None, spec: ClassifierSpec, settings: ClassifierSettings
) -> list[Fold]:
    """With --folds, the last has every scene for training and no test: it is the model that is kept."""
    is_paper, seed, left_out = settings.protocol == "paper", settings.seed, settings.leave_out
    views = [View(example) for example in found.examples]
    if is_paper:
        views = balanced(_flipped(views), seed)

    def fold(rest: Sequence[View], test: Sequence[View], *, stops_early: bool) -> Fold:
        train = [view for view in rest if view.example.variant != left_out]
        val = _deal(train, _VALIDATION_PARTS, seed, by_scene=not is_paper)[0] if stops_early else []
        train = _without(train, val)
        if spec.augmentation == "flips" and not is_paper:
            train = balanced(_flipped(train), seed)
        _require_every_class(found, train, "training")
        if stops_early:
            _require_every_class(found, val, "validation")
        return Fold(train, val, test)

    if other:
        tests = [[View(example) for example in _unseen(other, found)]]
    elif settings.folds:
        tests = _deal(views, settings.folds, seed, by_scene=not is_paper)
        if not all(tests):
            raise UsageError(f"{found.name} has fewer scenes than --folds {settings.folds}. Lower it.")
    else:
        given = {view.example.scene for view in views if view.example.given_test and not is_paper}
        test = [view for view in views if view.example.scene in given]
        is_given = 0 < len(test) < len(views)
        tests = [test if is_given else _deal(views, round(1 / spec.test_share), seed, by_scene=not is_paper)[0]]
    _require_every_class(other or found, [view for test in tests for view in test], "testing")
    folds = [fold(_without(views, test), test, stops_early=bool(settings.patience)) for test in tests]
    return [*folds, fold(views, [], stops_early=False)] if settings.folds else folds


def balanced(views: Sequence[View], seed: object) -> list[View]:
    """As many of each class as the smallest has. One order serves every fold, so that they share cached views."""
    by_class: dict[int, list[View]] = {}
    for view in sorted(views, key=lambda view: _shuffled(view.key, seed)):
        by_class.setdefault(view.example.label, []).append(view)
    fewest = min(map(len, by_class.values()), default=0)
    return [view for _, members in sorted(by_class.items()) for view in members[:fewest]]


def _deal(views: Sequence[View], parts: int, seed: int, *, by_scene: bool) -> list[list[View]]:
    """Deal whole scenes round, those with the same classes in a row, so that each part gets its share of each."""
    groups: dict[str, list[View]] = {}
    for view in views:
        groups.setdefault(view.example.scene if by_scene else view.key, []).append(view)
    order = sorted(groups, key=lambda key: (sorted({v.example.label for v in groups[key]}), _shuffled(key, seed)))
    return [[view for key in order[part::parts] for view in groups[key]] for part in range(parts)]


def _unseen(other: ClassSet, found: ClassSet) -> list[Example]:
    if other.classes != found.classes:
        raise DataError(f"{other.name} has the classes {', '.join(other.classes)}, not {', '.join(found.classes)}.")
    looks = ([each.sample.look for each in examples] for examples in (other.examples, found.examples))
    seen = {each.scene for each, near in zip(other.examples, has_near_duplicate(*looks), strict=True) if near}
    return [each for each in other.examples if each.scene not in seen]


def _require_every_class(found: ClassSet, views: Sequence[View], purpose: str) -> None:
    if missing := set(range(len(found.classes))) - {view.example.label for view in views}:
        raise DataError(f"{found.name}: no {found.classes[min(missing)]} scene is left for {purpose}. Add more scenes.")


def _flipped(views: Sequence[View]) -> list[View]:
    return [View(view.example, flip) for view in views for flip in range(_FLIPS)]


def _without(views: Sequence[View], removed: Sequence[View]) -> list[View]:
    keys = {view.key for view in removed}
    return [view for view in views if view.key not in keys]


def _shuffled(key: str, seed: object) -> bytes:
    return hashlib.sha256(f"{seed} {key}".encode()).digest()
