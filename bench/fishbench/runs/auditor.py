"""`bench audit`: the full scoring of a checkpoint that was trained elsewhere."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fishbench.errors import UsageError
from fishbench.runs.detection_job import DetectionJob
from fishbench.runs.folder import RunFolder
from fishbench.runs.inputs import Inputs, gather_inputs
from fishbench.runs.settings import Place, Settings, as_list
from fishbench.runs.weights import checkpoint_file, resolve_weights
from fishbench.runs.worker import CheckpointWorker
from fishbench.scoring.found import Found
from fishbench.training.starting import classes_of, from_checkpoint
from fishbench_adapters.checkpoints import Checkpoint, read_checkpoint
from fishbench_adapters.models import find_model
from fishbench_adapters.spec import ModelSpec
from fishbench_datasets.types import Sample, class_name


def audit(model: str, weights: Place, **options: Any) -> dict[str, Any]:
    """Score a checkpoint and return its leaderboard row. With no `data`, only false-positive rates are measured.

    The options are those fields of `Settings` that do not concern training.
    """
    requested = Settings(model=model, weights=weights, data=options.pop("data", ()), **options)
    spec = find_model(model)
    resolved = resolve_weights(requested, spec)
    if not (file := checkpoint_file(resolved, spec)):
        raise UsageError(f"--weights {resolved.label} is not a trained detector. Give its checkpoint file.")
    checkpoint = read_checkpoint(file)
    trained_at = checkpoint.imgsz and -(-checkpoint.imgsz // 32) * 32
    settings = replace(requested, imgsz=requested.imgsz or trained_at).completed_for(spec)
    inputs = gather_inputs(settings, masks=spec.masks, training=False, seen=resolved.trained_on())
    names = classes_of(spec, checkpoint)
    labels = _labels(names, inputs, as_list(settings.classes), checkpoint)

    data = inputs.describe()
    fixed = {"model": spec.name, "imgsz": settings.imgsz, "nms_iou": settings.nms_iou, "amp": settings.amp}
    fixed["max_det"] = settings.max_det or inputs.cap()
    identity = {"audit": fixed, "weights": resolved.source, "labels": labels, "data": data.get("fingerprints")}
    folder = RunFolder.named(settings.results, [spec.name, "audit", resolved.label], identity)
    record = {
        "settings": fixed | {"update": "none", "threshold": settings.threshold},
        "masks": spec.masks,
        "weights": resolved.describe(),
        "data": data,
        "labels": labels,
    }
    worker = _AuditWorker(settings, spec, inputs, folder, checkpoint, labels)
    del checkpoint  # the worker has its own copy of the weights
    return DetectionJob(folder, record, lambda: worker, inputs).finish()


def _labels(names: Sequence[str | None], inputs: Inputs, wanted: Sequence[str], checkpoint: Checkpoint) -> list[int]:
    """For each class of the checkpoint, the label it is scored as, or -1 if it is not scored."""
    scored = list(inputs.classes) or [class_name(name) for name in wanted]
    if not scored:
        return list(range(len(names)))
    if len(names) == len(inputs.every_class) and None in names:
        names = inputs.every_class  # a bare state dict can only have them in the dataset's order
    if len(names) == len(scored) == 1 and (names[0] not in inputs.every_class):
        return [0]
    if unknown := [name for name in scored if name not in names]:
        has = f"{len(names)} unnamed classes" if None in names else f"the classes {', '.join(map(str, names[:10]))}"
        raise UsageError(
            f"{checkpoint.file} has {has}, and not '{unknown[0]}'. Check --data, or narrow it with --classes."
        )
    return [scored.index(name) if name in scored else -1 for name in names]


class _AuditWorker(CheckpointWorker):
    def __init__(
        self,
        settings: Settings,
        spec: ModelSpec,
        inputs: Inputs,
        folder: RunFolder,
        checkpoint: Checkpoint,
        labels: list[int],
    ) -> None:
        super().__init__(settings, spec, inputs, folder)
        self._adapter = from_checkpoint(spec, checkpoint, self.imgsz)
        self._names = checkpoint.classes or ()
        self._labels = np.array(labels)

    def make_checkpoint(self) -> None:
        self.save(self._adapter.network.state_dict(), self._names, None)
        del self._adapter  # predictions come from the saved file

    def predict(self, samples: Sequence[Sample], title: str) -> list[Found]:
        relabelled = (replace(each, labels=self._labels[each.labels]) for each in super().predict(samples, title))
        return [each.keeping(np.flatnonzero(each.labels >= 0)) for each in relabelled]
