"""What a user can ask of a run. These are the defaults of both the command and the Python function."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any

from fishbench.errors import UsageError
from fishbench.scoring.protocol import DEFAULT_NMS_IOU, DEFAULT_THRESHOLD, NAMED_SOURCES, SCORE_FLOOR
from fishbench_adapters.spec import ModelSpec

Place = str | os.PathLike[str]
Places = Place | Sequence[Place]

UPDATES = ("all", "bias", "bias-strict")
OOD_PICKS = ("random", "hard")
WEIGHT_KINDS = ("pretrained", "backbone", "none")

_MOST_REPAIR_EPOCHS = 10
_MOST_FROZEN_EPOCHS = 5
_BRANCH_EPOCHS_SHARE = 0.1
_TOUCH_UP_LR_SHARE = 0.3

# Setting: (kind of number, lowest, highest)
_RANGES: dict[str, tuple[Any, float, float]] = {
    "ood": (Real, 0, 1),
    "epochs": (Integral, 1, 100_000),
    "patience": (Integral, 0, 100_000),
    "imgsz": (Integral, 64, 4096),
    "batch": (Integral, 1, 4096),
    "lr": (Real, 1e-9, math.inf),
    "seed": (Integral, 0, 2**32 - 1),
    "threshold": (Real, SCORE_FLOOR, 1),
    "nms_iou": (Real, 0, 1),
    "max_det": (Integral, 1, 30_000),
    "cache_gb": (Real, 0, 4096),
    "max_fpr": (Real, 0, 1),
    "folds": (Integral, 2, 100),
    "frozen": (Integral, 0, 100),
    "port": (Integral, 0, 65535),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    model: str
    ood: float = 0.0
    data: Places = "tank"
    ood_source: Places = NAMED_SOURCES
    ood_test: Places | None = None  # the named sources, and any folder in ood_source
    divided: Places = ()  # more folders to test by their test part alone, as when another run mixes them in
    ood_pick: str = "random"
    branch: bool = False  # go on briefly from the run with no OOD images, instead of training from the start
    update: str = "all"
    weights: Place = "pretrained"
    classes: str | Sequence[str] = ()
    group_by: str | None = None
    resplit: bool = False
    epochs: int = 100
    patience: int = 20
    imgsz: int | None = None  # the model's own
    batch: int = 16
    lr: float | None = None  # the model's recipe
    seed: int = 0
    threshold: float = DEFAULT_THRESHOLD
    nms_iou: float = DEFAULT_NMS_IOU
    max_det: int | None = None  # 300, or more for dense schools
    amp: bool = True
    device: str | None = None
    cache_gb: float = 4.0
    results: Place = "results"

    def __post_init__(self) -> None:
        if isinstance(self.ood, Real) and 1 < self.ood <= 100:
            raise UsageError(f"--ood is a fraction from 0 to 1. For {self.ood:g}%, write --ood {self.ood / 100:g}.")
        check_fields(self, {"update": UPDATES, "ood_pick": OOD_PICKS})

    @property
    def is_repair(self) -> bool:
        is_from_file = os.fspath(self.weights).lower() not in WEIGHT_KINDS
        is_short = self.epochs <= _MOST_REPAIR_EPOCHS
        return is_from_file and is_short and self.ood > 0 and self.ood_pick == "hard" and not self.branch

    @property
    def is_touch_up(self) -> bool:
        """Whether it should change a trained detector as little as it can."""
        return self.branch or self.is_repair

    def epochs_and_lr(self) -> tuple[int, float]:
        """Of completed settings. A branch's own fields describe its trunk."""
        assert self.lr
        if self.branch:
            return math.ceil(self.epochs * _BRANCH_EPOCHS_SHARE), self.lr * _TOUCH_UP_LR_SHARE
        return self.epochs, self.lr

    def frozen_epochs(self) -> int:
        """How many of the last epochs keep the normalisation statistics as they are."""
        # OOD images would shift the statistics, which costs more mAP than a touch-up can win back.
        if self.update != "all" or self.is_touch_up:
            return self.epochs
        # A batch's own statistics can hide a false fish that the stored ones show at 0.99. Mining then finds it
        # again and again, and the loss never sees it.
        return min(self.epochs // 6, _MOST_FROZEN_EPOCHS) if self.ood_pick == "hard" else 0

    def completed_for(self, spec: ModelSpec) -> "Settings":
        """The same request with the model's own defaults filled in."""
        lr = spec.recipe.lr if self.update == "all" else spec.recipe.bias_lr
        lr = round(lr * _TOUCH_UP_LR_SHARE, 12) if self.is_repair else lr
        amp = self.amp and spec.recipe.mixed_precision
        pick = self.ood_pick if self.ood else "random"  # with nothing to pick, they are one run
        own = replace(self, model=spec.name, imgsz=self.imgsz or spec.imgsz, lr=self.lr or lr, amp=amp)
        return replace(own, ood_pick=pick, branch=self.branch and self.ood > 0)


def check_fields(settings: Any, choices: Mapping[str, Sequence[str]]) -> None:
    """Refuse a value of the wrong kind or out of range, and give each number one type: ood=0 is ood=0.0."""
    for each in fields(settings):
        name, value, flag = each.name, getattr(settings, each.name), f"--{each.name.replace('_', '-')}"
        if value is None and each.default is None:
            continue
        if name in choices and value not in choices[name]:
            raise UsageError(f"{flag} must be one of: {', '.join(choices[name])}.")
        if each.type in (bool, str, str | None) and not isinstance(value, each.type):  # type: ignore[arg-type]
            raise UsageError(f"{flag} must be {'true or false' if each.type is bool else 'text'}, not {value!r}.")
        if name in _RANGES:
            object.__setattr__(settings, name, checked_number(name, value))
    if settings.imgsz and settings.imgsz % 32:
        raise UsageError(f"--imgsz must be a multiple of 32. Try {round(settings.imgsz / 32) * 32}.")


def checked_number(name: str, value: Any) -> float:
    kind, lowest, highest = _RANGES[name]
    if not isinstance(value, kind) or isinstance(value, bool) or not lowest <= value <= highest or value == math.inf:
        span = f"from {lowest:.10g} to {highest:.10g}" if highest < math.inf else "above 0"
        number = "a whole number" if kind is Integral else "a number"
        raise UsageError(f"--{name.replace('_', '-')} must be {number} {span}, not {value!r}.")
    return int(value) if kind is Integral else float(value) + 0.0


def as_list(places: Places | None) -> list[str]:
    """One name or path, or several, as distinct strings."""
    several = [places] if isinstance(places, str | os.PathLike) else places or []
    return list(dict.fromkeys(os.fspath(place) for place in several))
