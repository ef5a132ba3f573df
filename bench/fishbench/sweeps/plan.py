"""From a preset or a TOML file, with overrides, to the options of each run."""

import itertools
import math
import os
import tomllib
from collections.abc import Mapping
from dataclasses import fields
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from fishbench.classifier.settings import ClassifierSettings
from fishbench.errors import UsageError
from fishbench.runs.settings import Place, Settings, as_list
from fishbench.scoring.protocol import NAMED_SOURCES

MAX_RUNS = 10_000
_MAX_FILE_BYTES = 1_000_000

_GRID = {"fractions": [0, 0.1, 0.2, 0.3, 0.4, 0.5], "sources": list(NAMED_SOURCES)}
_SSD = ["ssd-mobilenetv2", "ssd-mobilenet"]  # the study's has only ImageNet weights; the second has COCO's
PRESETS: dict[str, dict[str, Any]] = {
    "e1": {"models": ["yolov8l", "rtmdet-l", "rtdetr-l", *_SSD, "faster-rcnn"], **_GRID},
    "e2": {"models": ["yolov8l-seg"], "data": "reef", "batch": 16, "lr": 0.01, **_GRID},
    "e3": {"models": ["yolov8l", *_SSD, "faster-rcnn"], "update": "bias", **_GRID},
}

# A list under one of these keys gives a run for each of its values of the setting.
AXES = {"models": "model", "fractions": "ood", "sources": "ood_source", "picks": "ood_pick", "seeds": "seed"}
_TASKS: dict[str, Any] = {"detect": Settings, "classify": ClassifierSettings}
# Whether each may be a list.
_PATHS = {"data": True, "ood_source": True, "ood_test": True, "weights": False, "test_data": False, "results": False}


def expand(plan: Place, overrides: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The options of each run, with its `task`."""
    grid = _as_grid(PRESETS.get(os.fspath(plan).lower()) or _read(Path(plan).expanduser()), plan)
    grid |= _as_grid(overrides, "the command")
    task = grid.pop("task", ["detect"])[0]
    if not isinstance(task, str) or task not in _TASKS:
        raise UsageError(f"{plan}: task must be one of: {', '.join(_TASKS)}.")
    known = [each.name for each in fields(_TASKS[task])]
    for key in sorted(grid.keys() - known):
        nearest = get_close_matches(key, [*known, *AXES], n=1)
        raise UsageError(f"{plan}: there is no setting '{key}'.{f' Did you mean {nearest[0]}?' if nearest else ''}")
    if "model" not in grid:
        raise UsageError(f'{plan}: names no model. Add a line such as models = ["yolov8l"].')
    if math.prod(map(len, grid.values())) > MAX_RUNS:
        raise UsageError(f"{plan}: more than the limit of {MAX_RUNS:,} runs. Cut it into several sweeps.")
    runs = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    for run in runs:
        try:
            _TASKS[task](**run)
        except UsageError as error:
            raise UsageError(f"{plan}: {error}") from error
    if task == "detect":
        # Every run is tested on the same part of every source, whichever it mixes in.
        mixed = list(dict.fromkeys(source for mix in grid.get("ood_source", ()) for source in as_list(mix)))
        runs = [run | {"divided": [source for source in mixed if source not in NAMED_SOURCES]} for run in runs]
    return [{"task": task} | run for run in runs]


def _read(file: Path) -> dict[str, Any]:
    if not file.is_file():
        raise UsageError(f"{file}: no such sweep file. Give a TOML file, or one of: {', '.join(PRESETS)}.")
    if file.stat().st_size > _MAX_FILE_BYTES:
        raise UsageError(f"{file}: larger than the limit of {_MAX_FILE_BYTES:,} bytes for a sweep file.")
    try:
        return tomllib.loads(file.read_text("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file}: not valid TOML in UTF-8 ({error}).") from error


def _as_grid(options: Mapping[str, Any], origin: Place) -> dict[str, list[Any]]:
    """Each setting with the values that it takes."""
    grid: dict[str, list[Any]] = {}
    for written, value in options.items():
        key = written.strip().lower().replace("-", "_")
        if isinstance(value, dict):
            raise UsageError(f"{origin}: [{written}] is a table, but a sweep file is flat. Remove that heading.")
        if key == "no_amp":
            key, value = "amp", not value
        setting = AXES.get(key, key)
        is_axis = key in AXES or (key in AXES.values() and key != "ood_source")
        values = list(value) if is_axis and isinstance(value, list | tuple) else [value]
        if key == "sources":
            values = [each.split("+") if _is_mix(each) else each for each in values]
        if setting in grid or not values:
            raise UsageError(f"{origin}: {written} {'repeats an earlier setting' if values else 'is empty'}.")
        if setting in _PATHS and not all(_is_places(each, several=_PATHS[setting]) for each in values):
            raise UsageError(f"{origin}: {written} must be a name or a path in quotes.")
        grid[setting] = values
    return grid


def _is_mix(source: object) -> bool:
    return isinstance(source, str) and not Path(source).expanduser().exists()


def _is_places(value: object, *, several: bool) -> bool:
    places = value if several and isinstance(value, list | tuple) else [value]
    return all(isinstance(each, str | os.PathLike) for each in places)
