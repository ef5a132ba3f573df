"""Detection as a task for the training loop."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fishbench.scoring.matching import evaluate
from fishbench.scoring.protocol import DEFAULT_THRESHOLD
from fishbench.training.augmentation import Augmenter, View
from fishbench.training.hardware import Hardware
from fishbench.training.negatives import HardNegatives
from fishbench.training.predictor import Predictor
from fishbench_adapters.adapter import Adapter, Limits, Target
from fishbench_datasets.types import Sample

_EPOCHS_WITHOUT_MOSAIC = 10  # the last ones, or the last third of a short run: the model ends on whole frames


@dataclass
class DetectionTask:
    adapter: Adapter
    augmenter: Augmenter
    val: Sequence[Sample]
    ood_val: Sequence[Sample]
    limits: Limits
    hardware: Hardware
    epochs: int
    negatives: HardNegatives | None = None
    score_name: str = "mAP"

    def __post_init__(self) -> None:
        self.network = self.adapter.network
        self._mined = copy.copy(self.augmenter)  # the mined images, which make mosaics among themselves

    def __len__(self) -> int:
        return len(self.augmenter.samples) + (self.negatives.count if self.negatives else 0)

    def prepare_epoch(self, network: nn.Module, epoch: int, rng: np.random.Generator, notes: dict[str, Any]) -> None:
        if self.negatives:
            if self.negatives.is_due(epoch):
                notes["pool_scores"] = self.negatives.mine(self._predictor(network))
            self._mined.samples = self.negatives.draw(notes["pool_scores"], rng)

    def item(self, index: int, rng: np.random.Generator, epoch: int) -> View:
        mosaic = epoch <= self.epochs - min(_EPOCHS_WITHOUT_MOSAIC, self.epochs // 3)
        if index < len(self.augmenter.samples):
            return self.augmenter.view(index, rng, mosaic=mosaic)
        return self._mined.view(index - len(self.augmenter.samples), rng, mosaic=mosaic)

    def loss(self, batch: Sequence[View]) -> dict[str, Tensor]:
        def placed(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array).to(self.hardware.device)

        images = self.hardware.as_input(torch.from_numpy(np.stack([view.pixels for view in batch])))
        targets = [
            Target(
                placed(view.boxes_xyxy), placed(view.labels), None if view.instances is None else placed(view.instances)
            )
            for view in batch
        ]
        return self.adapter.loss(images, targets)

    def _predictor(self, network: nn.Module) -> Predictor:
        averaged = copy.copy(self.adapter)
        averaged.network = network
        return Predictor(averaged, self.augmenter.frames, self.hardware, self.limits)

    def validate(self, network: nn.Module, contending_from: float) -> tuple[float, int | None]:
        predictor = self._predictor(network)
        score = evaluate(self.val, predictor.predict(self.val), self.limits.max_detections).map or 0.0
        if score < contending_from or not self.ood_val:
            return score, None
        # Always the default threshold: --threshold only rescores, so it must not steer the choice.
        return score, sum(bool((found.scores >= DEFAULT_THRESHOLD).any()) for found in predictor.predict(self.ood_val))
