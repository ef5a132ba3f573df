"""Training a classifier on each fold, and keeping the last."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import asdict
from statistics import median
from typing import Any

import torch

from fishbench.classifier.folds import Fold
from fishbench.classifier.settings import ClassifierSettings
from fishbench.classifier.task import ClassificationTask, Features, outputs_of
from fishbench.console import stderr
from fishbench.runs.folder import RunFolder, write_table
from fishbench.runs.worker import save_checkpoint
from fishbench.training.frames import Frames
from fishbench.training.hardware import prepare_hardware
from fishbench.training.loop import Schedule, fit
from fishbench.training.selection import Epoch, contenders
from fishbench_adapters.classifiers.models import ClassifierSpec
from fishbench_adapters.classifiers.networks import Classifier
from fishbench_datasets.places import replacing


class ClassifierWorker:
    def __init__(
        self,
        settings: ClassifierSettings,
        spec: ClassifierSpec,
        classes: Sequence[str],
        folds: Sequence[Fold],
        folder: RunFolder,
    ) -> None:
        self.settings: Any = settings  # completed, so that none of its numbers is None
        self.spec = spec
        self.classes = classes
        self.folds = folds
        self.folder = folder
        self.hardware = prepare_hardware(settings.device, mixed_precision=settings.amp)
        half = int(settings.cache_gb * 1e9 / 2)
        frames = Frames(settings.imgsz or spec.imgsz, stretch=True, budget_bytes=half)
        self.features = Features(self._untrained(folds[0]).frozen, frames, self.hardware, half)

    def make_checkpoint(self) -> None:
        finished = [self._tested(number, fold) for number, fold in enumerate(self.folds[:-1], 1)]
        # With no validation scenes of its own, the last model trains for as long as the folds' models did best.
        chosen = [_chosen(each["history"]) for each in finished]
        last = self.folds[-1]
        classifier, outcome = self._train(
            len(self.folds), last, round(median(chosen)) if chosen else self.settings.epochs
        )
        finished.append(outcome)

        with replacing(self.folder.answers) as draft:
            draft.write_text(json.dumps([answer for each in finished for answer in each["answers"]]))
        rows = [
            {"fold": number, "epoch": epoch["number"], "loss": sum(epoch["losses"].values())}
            | {"val_likelihood": epoch["val_score"] if fold.val else None, "seconds": epoch["seconds"]}
            for number, (fold, each) in enumerate(zip(self.folds, finished, strict=True), 1)
            for epoch in each["history"]
        ]
        write_table(self.folder.history, list(rows[0]), rows)
        training = {
            "seconds": round(sum(epoch["seconds"] for each in finished for epoch in each["history"]), 1),
            "chosen_epochs": [_chosen(each["history"]) for each in finished],
        }
        notes = {"model": self.spec.name, "classes": self.classes, "imgsz": self.settings.imgsz}
        notes |= {"frozen": self.settings.frozen, "class_of_output": classifier.class_of_output}
        save_checkpoint(self.folder.checkpoint, classifier.state_dict(), notes, training, self.hardware)

    def _tested(self, number: int, fold: Fold) -> dict[str, Any]:
        """A fold's history and answers, kept so that an interrupted run need not train it again."""
        file = self.folder.resume / f"fold-{number}.json"
        if not file.exists():
            outcome = self._train(number, fold, self.settings.epochs)[1]
            with replacing(file) as draft:
                draft.write_text(json.dumps(outcome))
        shutil.rmtree(self.folder.resume / str(number), ignore_errors=True)
        return json.loads(file.read_bytes())

    def _train(self, number: int, fold: Fold, epochs: int) -> tuple[Classifier, dict[str, Any]]:
        settings, classifier = self.settings, self._untrained(fold)
        stderr.print(
            f"Training {self.spec.name} {number}/{len(self.folds)} on {len(fold.train)} images "
            f"({self.hardware.describe()})"
        )
        task = ClassificationTask(self.spec, classifier, self.features, fold)
        schedule = Schedule(epochs, settings.patience, settings.batch, settings.lr, settings.seed, self.spec.recipe)
        history, state = fit(task, schedule, self.hardware, self.folder.resume / str(number))
        classifier.trained.load_state_dict(state)
        chances = task.predict(classifier.trained.eval(), fold.test).tolist() if fold.test else []
        answers = [
            {key: getattr(view.example.sample, key) for key in ("path", "name", "digest")}
            | {key: getattr(view.example, key) for key in ("scene", "variant", "label")}
            | {"fold": number, "probabilities": probabilities}
            for view, probabilities in zip(fold.test, chances, strict=True)
        ]
        return classifier, {"history": [asdict(epoch) for epoch in history], "answers": answers}

    def _untrained(self, fold: Fold) -> Classifier:
        torch.manual_seed(self.settings.seed)
        class_of_output = [label for label, _ in outputs_of(self.spec, fold.train)]
        return Classifier(self.spec, class_of_output, self.settings.imgsz, self.settings.frozen, pretrained=True)


def _chosen(history: Sequence[dict[str, Any]]) -> int:
    return contenders([Epoch(**epoch) for epoch in history])[0].number
