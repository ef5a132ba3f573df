"""What a user can ask of a run. These are the defaults of both the command and the Python function."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

from fishbench.errors import UsageError
from fishbench.scoring.protocol import DEFAULT_NMS_IOU, DEFAULT_THRESHOLD, NAMED_SOURCES, SCORE_FLOOR
from fishbench_adapters.spec import ModelSpec

Place = str | os.PathLike[str]
Places = Place | Sequence[Place]

UPDATES = ("all", "bias", "bias-strict")
OOD_PICKS = ("random",)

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
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    model: str
    ood: float = 0.0
    data: Places = "tank"
    ood_source: Places = NAMED_SOURCES
    ood_test: Places | None = None  # the named sources, and any folder in ood_source
    ood_pick: str = "random"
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
        for name, (kind, lowest, highest) in _RANGES.items():
            value = getattr(self, name)
            if value is None and getattr(Settings, name) is None:
                continue
            if (
                not isinstance(value, kind)
                or isinstance(value, bool)
                or not lowest <= value <= highest
                or value == math.inf
            ):
                span = f"from {lowest:.10g} to {highest:.10g}" if highest < math.inf else "above 0"
                number = "a whole number" if kind is Integral else "a number"
                raise UsageError(f"--{name.replace('_', '-')} must be {number} {span}, not {value!r}.")
            # One type each, so that ood=0 and ood=0.0 are one run.
            object.__setattr__(self, name, int(value) if kind is Integral else float(value) + 0.0)
        for name, choices in (("update", UPDATES), ("ood_pick", OOD_PICKS)):
            if getattr(self, name) not in choices:
                raise UsageError(f"--{name.replace('_', '-')} must be one of: {', '.join(choices)}.")
        if self.imgsz and self.imgsz % 32:
            raise UsageError(f"--imgsz must be a multiple of 32. Try {round(self.imgsz / 32) * 32}.")

    def completed_for(self, spec: ModelSpec) -> "Settings":
        """The same request with the model's own defaults filled in."""
        lr = spec.recipe.lr if self.update == "all" else spec.recipe.bias_lr
        amp = self.amp and spec.recipe.mixed_precision
        return replace(self, model=spec.name, imgsz=self.imgsz or spec.imgsz, lr=self.lr or lr, amp=amp)


def as_list(places: Places | None) -> list[str]:
    """One name or path, or several, as distinct strings."""
    several = [places] if isinstance(places, str | os.PathLike) else places or []
    return list(dict.fromkeys(os.fspath(place) for place in several))
