"""`bench classify train`: train a classifier and score it on scenes that it has not seen."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any

from fishbench.classifier.folds import plan_folds
from fishbench.classifier.metrics import Answer, classifier_scores
from fishbench.classifier.settings import ClassifierSettings
from fishbench.console import report_problems, stderr
from fishbench.errors import UsageError
from fishbench.runs.folder import Record, RunFolder
from fishbench.runs.inputs import refuse_writing_inside
from fishbench.runs.job import Job, Worker
from fishbench.runs.settings import as_list
from fishbench_adapters.classifiers.models import find_classifier
from fishbench_datasets.classes import Example, giveaways, read_classes
from fishbench_datasets.locating import locate
from fishbench_datasets.types import class_name

RECIPE_VERSION = 1

_DETERMINING = ("model", "protocol", "folds", "seed", "epochs", "patience", "imgsz", "batch", "lr", "frozen", "amp")


def train_classifier(**options: Any) -> dict[str, Any]:
    """Train and score a classifier, and return its row. The options are the fields of `ClassifierSettings`."""
    return prepare(**options).finish()


@dataclass
class _ClassifierJob(Job):
    def scored(self, record: Record, earlier: Record) -> Record:
        settings = record["settings"]
        positive = record["data"]["classes"].index(settings["positive"])
        scores, curves = classifier_scores(read_answers(self.folder), positive, settings["left_out"])
        return record | {"scores": scores} | curves


def read_answers(folder: RunFolder) -> list[Answer]:
    try:
        return json.loads(folder.answers.read_bytes())
    except (FileNotFoundError, ValueError) as error:
        raise UsageError(f"{folder.answers} is lost or damaged. Delete {folder.checkpoint} to train again.") from error


def prepare(**options: Any) -> Job:
    requested = ClassifierSettings(**options)
    spec = find_classifier(requested.model)
    if len(as_list(requested.data)) != 1:
        raise UsageError("A classifier takes one --data. Put the sets' images into one folder per class.")
    locations = [locate(typed) for typed in (*as_list(requested.data), *as_list(requested.test_data))]
    refuse_writing_inside(locations, requested.results)
    found, *others = sets = [read_classes(location) for location in locations]
    for each in sets:
        report_problems(each.problems)
        for clue, accuracy in giveaways(each).items():
            stderr.print(f"Note: in {each.name}, {clue} alone tells the class ({accuracy:.0%}), which flatters scores.")
    variants = {each.variant for each in found.examples} - set(found.classes)
    left_out = requested.leave_out and _one_of(requested.leave_out, variants, "--leave-out")
    positive = _one_of(requested.positive or found.classes[-1], found.classes, "--positive")
    settings = replace(requested.completed_for(spec), leave_out=left_out)
    folds = plan_folds(found, next(iter(others), None), spec, settings)

    fixed = {name: getattr(settings, name) for name in _DETERMINING} | {"left_out": left_out}
    recipe = json.loads(json.dumps({"version": RECIPE_VERSION} | asdict(spec)))
    data = {"classes": list(found.classes), "fingerprint": _fingerprint(found.examples)}
    data["test_fingerprint"] = _fingerprint(sets[-1].examples)
    words = [spec.name, *(each.name for each in sets), *["paper"] * (settings.protocol == "paper")]
    words += [*[f"without-{left_out}"] * bool(left_out), f"s{settings.seed}"]
    folder = RunFolder.named(settings.results, words, {"classify": fixed, "recipe": recipe, "data": data})
    record = {
        "task": "classify",
        "settings": fixed | {"positive": positive},
        "recipe": recipe,
        "weights": {"label": spec.weights, "source": spec.weights},
        "data": data | {"name": found.name, "test_name": sets[-1].name},
    }

    def make_worker() -> Worker:
        from fishbench.classifier.worker import ClassifierWorker  # torch takes seconds to import

        return ClassifierWorker(settings, spec, found.classes, folds, folder)

    return _ClassifierJob(folder, record, make_worker)


def _one_of(typed: str, names: Iterable[str], flag: str) -> str:
    known = {class_name(name): name for name in sorted(names)}
    if class_name(typed) not in known:
        raise UsageError(f"{flag} {typed}: the data has no such folder. It has: {', '.join(known.values()) or 'none'}.")
    return known[class_name(typed)]


def _fingerprint(examples: Iterable[Example]) -> str:
    entries = [(each.sample.digest, each.label, each.variant, each.scene, each.given_test) for each in examples]
    return hashlib.sha256(json.dumps(entries).encode()).hexdigest()[:16]
