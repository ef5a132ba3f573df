"""The table of models."""

import re
from difflib import get_close_matches
from functools import cache

from fishbench_adapters.errors import ModelError
from fishbench_adapters.spec import ModelSpec

_ULTRALYTICS = "https://github.com/ultralytics/assets/releases/download/v8.4.0"

BUILT_IN = (
    *(
        ModelSpec(
            name=f"yolov8{size}",
            family="YOLOv8",
            adapter="fishbench_adapters.yolo:YoloAdapter",
            variant=f"v8/yolov8.yaml:{size}",
            imgsz=640,
            weights_url=f"{_ULTRALYTICS}/yolov8{size}.pt",
        )
        for size in "nsmlx"
    ),
)


@cache
def all_models() -> tuple[ModelSpec, ...]:
    return BUILT_IN


def find_model(typed: str) -> ModelSpec:
    """The model that a name means, whatever its letter case and punctuation."""
    by_spelling = {_plain(name): spec for spec in all_models() for name in (spec.name, *spec.aliases)}
    if spec := by_spelling.get(_plain(typed)):
        return spec
    nearest = get_close_matches(_plain(typed), by_spelling, n=1, cutoff=0.5)
    hint = f"Did you mean {by_spelling[nearest[0]].name}? " if nearest else ""
    raise ModelError(f"Unknown model '{typed}'. {hint}`bench models` lists them.")


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())
