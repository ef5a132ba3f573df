"""A run's scores from its stored detections. No network is needed, so a new threshold or tag is cheap."""

import hashlib
import json
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any
from zipfile import BadZipFile

from fishbench.errors import UsageError
from fishbench.runs.folder import Record, RunFolder
from fishbench.runs.tags import REAL_FISH, read_tags
from fishbench.scoring.found import Predictions
from fishbench.scoring.matching import evaluate
from fishbench.scoring.scores import all_scores
from fishbench.scoring.tradeoff import Reach, Tradeoff
from fishbench_datasets.places import replacing


@dataclass(frozen=True)
class Stored:
    labelled: Predictions | None
    sources: dict[str, Predictions]


def has_detections(folder: RunFolder, record: Record) -> bool:
    names = [record.get("detections"), *(source["detections"] for source in record.get("sources", {}).values())]
    return any(names) and all((folder.detections / name).exists() for name in names if name)


def load_detections(folder: RunFolder, name: str) -> Predictions:
    file = folder.detections / name
    try:
        return Predictions.load(file)
    except (BadZipFile, ValueError, EOFError) as error:
        raise UsageError(f"{file} is damaged. Delete it, and the same `bench run` makes it again.") from error


def load_stored(folder: RunFolder, record: Record) -> Stored:
    return Stored(
        load_detections(folder, record["detections"]) if record["detections"] else None,
        {name: load_detections(folder, source["detections"]) for name, source in record["sources"].items()},
    )


def tags_stamp(digests: Collection[str]) -> str | None:
    return hashlib.sha256("".join(sorted(digests)).encode()).hexdigest()[:16] if digests else None


def rescored(folder: RunFolder, record: Record, real_fish: Collection[str], *, keep_curves: bool = False) -> Record:
    """The record with its scores at its own threshold, leaving out the OOD images that are tagged as real fish."""
    stored, cap = load_stored(folder, record), record["settings"]["max_det"]
    sources = {name: found.without(real_fish) for name, found in stored.sources.items()}
    labelled = {part: stored.labelled.split(part) for part in ("val", "test") if stored.labelled}
    scores = all_scores(
        labelled.get("test"),
        labelled.get("val"),
        {name: found.split("test") for name, found in sources.items()},
        threshold=record["settings"]["threshold"],
        cap=cap,
        masks=record["masks"],
    )
    scores |= {
        f"tagged_fish_{name}": len(stored.sources[name].samples) - len(kept.samples) for name, kept in sources.items()
    }
    if keep_curves:
        curves = {part: _curves(labelled.get(part), sources, part, cap) for part in ("val", "test")}
        with replacing(folder.curves) as draft:
            draft.write_text(json.dumps(curves, separators=(",", ":")) + "\n")
    return record | {"scores": scores, "tags": tags_stamp(real_fish)}


def at_threshold(threshold: float, folder: RunFolder, record: Record) -> Record:
    changed = record | {"settings": record["settings"] | {"threshold": threshold}}
    return rescored(folder, changed, read_tags(folder.results).marked(REAL_FISH))


def _curves(labelled: Predictions | None, sources: dict[str, Predictions], part: str, cap: int) -> dict[str, Any]:
    fish = boxes = Reach.pooled([])
    if labelled and labelled.samples:
        fish, boxes = Reach.of_curve(evaluate(labelled.samples, labelled.found, cap).curve)
    fooled = Reach.pooled([Reach.of_images(found.split(part)) for found in sources.values()])
    return {"fish": fish.packed(), "boxes": boxes.packed(), "fooled": fooled.packed()}


def read_tradeoffs(folder: RunFolder) -> dict[str, Tradeoff] | None:
    """For `val` and `test`, where the run's folder holds them."""
    try:
        stored = json.loads(folder.curves.read_bytes())
        return {
            part: Tradeoff(**{name: Reach.unpacked(each) for name, each in stored[part].items()})
            for part in ("val", "test")
        }
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError, IndexError) as error:
        raise UsageError(f"{folder.curves} is damaged. The same `bench run` makes it again.") from error
