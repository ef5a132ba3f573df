"""The part of any run that needs torch: writing its checkpoint and predicting with it."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from fishbench.console import stderr
from fishbench.runs.folder import FORMAT_VERSION, RunFolder
from fishbench.runs.inputs import Inputs
from fishbench.runs.job import package_versions
from fishbench.runs.settings import Settings
from fishbench.scoring.found import Found
from fishbench.scoring.protocol import SCORE_FLOOR
from fishbench.training.frames import Frames
from fishbench.training.hardware import Hardware, prepare_hardware
from fishbench.training.predictor import Predictor
from fishbench.training.starting import from_checkpoint
from fishbench_adapters.adapter import Limits
from fishbench_adapters.checkpoints import read_checkpoint
from fishbench_adapters.spec import ModelSpec
from fishbench_datasets.places import replacing
from fishbench_datasets.types import Sample


class CheckpointWorker:
    def __init__(self, settings: Settings, spec: ModelSpec, inputs: Inputs, folder: RunFolder) -> None:
        self.settings = settings
        self.spec = spec
        self.inputs = inputs
        self.folder = folder
        self.imgsz = settings.imgsz or spec.imgsz
        self.hardware = prepare_hardware(settings.device, mixed_precision=settings.amp)

    def limits(self, *, masks: bool) -> Limits:
        return Limits(SCORE_FLOOR, self.settings.nms_iou, self.settings.max_det or self.inputs.cap(), masks)

    def save(self, state: Mapping[str, Tensor], classes: Sequence[str], training: dict[str, Any] | None) -> None:
        notes = {"model": self.spec.name, "classes": classes, "imgsz": self.imgsz}
        save_checkpoint(self.folder.checkpoint, state, notes, training, self.hardware)

    @cached_property
    def _predictor(self) -> Predictor:
        return checkpoint_predictor(
            self.folder.checkpoint, self.spec, self.imgsz, self.hardware, self.limits(masks=self.spec.masks)
        )

    def predict(self, samples: Sequence[Sample], title: str) -> list[Found]:
        stderr.print(f"Predicting on {len(samples)} {title} images")
        return self._predictor.predict(samples)


def save_checkpoint(
    file: Path, state: Mapping[str, Tensor], notes: dict[str, Any], training: dict[str, Any] | None, hardware: Hardware
) -> None:
    origin = {"training": training, "device": hardware.describe(), "versions": package_versions()}
    metadata = {"fishbench": json.dumps({"version": FORMAT_VERSION} | notes | {"origin": origin})}
    # Cloned, because safetensors refuses layers that share their weights.
    tensors = {name: tensor.cpu().clone(memory_format=torch.contiguous_format) for name, tensor in state.items()}
    with replacing(file) as draft:
        draft.write_bytes(safetensors.torch.save(tensors, metadata))


def checkpoint_predictor(file: Path, spec: ModelSpec, imgsz: int, hardware: Hardware, limits: Limits) -> Predictor:
    """Built from the saved file, so the scores are those of the checkpoint that the user gets."""
    adapter = from_checkpoint(spec, read_checkpoint(file), imgsz)
    return Predictor(adapter, Frames(imgsz, stretch=spec.stretch, budget_bytes=0), hardware, limits)
