"""Classification as a task for the training loop."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fishbench.classifier.folds import Fold, View, balanced
from fishbench.training.frames import Frames
from fishbench.training.hardware import Hardware
from fishbench.training.parallel import in_batches, in_chunks
from fishbench_adapters.classifiers.models import ClassifierSpec
from fishbench_adapters.classifiers.networks import Classifier

_BATCH = 16
_MAX_SHIFT, _MAX_ZOOM, _MAX_DEGREES = 0.05, 0.05, 15

Item = tuple[View, np.ndarray | None]  # with its pixels, if they were augmented at random


class Features:
    """The frozen part's output, computed once for all epochs and folds while the budget lasts."""

    def __init__(self, frozen: nn.Module, frames: Frames, hardware: Hardware, budget_bytes: int) -> None:
        self.frozen = frozen
        self.frames = frames
        self.hardware = hardware
        self._room = budget_bytes
        self._kept: dict[str, Tensor] = {}
        hardware.place(frozen)

    def pixels(self, view: View) -> np.ndarray:
        pixels = self.frames.pixels(view.example.sample)
        return pixels[:: -1 if view.flip & 2 else 1, :: -1 if view.flip & 1 else 1]

    def of_pixels(self, images: Sequence[np.ndarray]) -> Tensor:
        with torch.no_grad(), self.hardware.autocast():
            return self.frozen(torch.from_numpy(np.stack(images)).to(self.hardware.device))

    def of(self, views: Sequence[View]) -> Tensor:
        missing = [view for view in views if view.key not in self._kept]
        batches = list(in_chunks(missing, _BATCH))
        fresh = {}
        for batch, images in zip(batches, in_batches(self.pixels, batches, self.hardware), strict=True):
            for view, features in zip(batch, self.of_pixels(images).cpu(), strict=True):
                fresh[view.key] = features
                if features.nbytes <= self._room:
                    self._room -= features.nbytes
                    self._kept[view.key] = features
        return torch.stack([fresh.get(view.key, self._kept.get(view.key)) for view in views]).to(self.hardware.device)  # type: ignore[misc]


def outputs_of(spec: ClassifierSpec, views: Sequence[View]) -> list[tuple[int, str]]:
    """Each enhancer moves an image in its own direction, so a linear model does better with an output for each."""
    return sorted({_output(spec, view) for view in views})


class ClassificationTask:
    def __init__(self, spec: ClassifierSpec, classifier: Classifier, features: Features, fold: Fold) -> None:
        self.network: nn.Module = classifier.trained
        self.score_name = "likelihood" if fold.val else ""
        self.spec = spec
        self.classifier = classifier
        self.features = features
        self.fold = fold
        self.outputs = outputs_of(spec, fold.train)
        self.views = balanced(fold.train, 0) if spec.augmentation == "geometric" else fold.train
        counts = torch.bincount(self._targets(self.views))
        self.output_weights = counts.sum() / len(counts) / counts
        if classifier.needs_calibration:
            classifier.calibrate(features.of(fold.train))

    def __len__(self) -> int:
        return len(self.views)

    def prepare_epoch(self, network: nn.Module, epoch: int, rng: np.random.Generator, notes: dict[str, Any]) -> None:
        if self.spec.augmentation == "geometric":
            self.views = balanced(self.fold.train, rng.integers(2**32))

    def item(self, index: int, rng: np.random.Generator, epoch: int) -> Item:
        view = self.views[index]
        return view, _moved(self.features.pixels(view), rng) if self.spec.augmentation == "geometric" else None

    def loss(self, batch: Sequence[Item]) -> dict[str, Tensor]:
        views, images = [view for view, _ in batch], [pixels for _, pixels in batch if pixels is not None]
        logits = self.network(self.features.of_pixels(images) if images else self.features.of(views))
        targets = self._targets(views)
        # On two outputs, this is the published binary cross-entropy.
        errors = functional.cross_entropy(logits.float(), targets, reduction="none") * self.output_weights[targets]
        return {"class": errors.mean() + self.classifier.penalty(len(self))}

    def validate(self, network: nn.Module, contending_from: float) -> tuple[float, None]:
        """The geometric mean of the true class's probability, each class counting alike. With no scenes, no choice."""
        if not self.fold.val:
            return 0.0, None
        labels = np.array([view.example.label for view in self.fold.val])
        logs = np.log(self.predict(network, self.fold.val)[np.arange(len(labels)), labels] + 1e-9)
        return float(np.exp(np.mean([logs[labels == label].mean() for label in np.unique(labels)]))), None

    def predict(self, network: nn.Module, views: Sequence[View]) -> np.ndarray:
        with torch.no_grad(), self.features.hardware.autocast():
            parts = map(self.features.of, in_chunks(views, _BATCH))
            chances = self.classifier.probabilities(torch.cat([network(part) for part in parts]))
        if not chances.isfinite().all():
            raise FloatingPointError("the network's outputs are not finite")
        return chances.cpu().numpy()

    def _targets(self, views: Sequence[View]) -> Tensor:
        positions = [self.outputs.index(_output(self.spec, view)) for view in views]
        return torch.tensor(positions, device=self.features.hardware.device)


def _output(spec: ClassifierSpec, view: View) -> tuple[int, str]:
    return view.example.label, view.example.variant if spec.output_per_variant else ""


def _moved(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    side = len(pixels)
    turned = np.ascontiguousarray(np.rot90(pixels[:, :: rng.choice([-1, 1])], int(rng.integers(4))))
    degrees, zoom = rng.uniform(-_MAX_DEGREES, _MAX_DEGREES), 1 + rng.uniform(-_MAX_ZOOM, _MAX_ZOOM)
    matrix = cv2.getRotationMatrix2D((side / 2, side / 2), degrees, zoom)
    matrix[:, 2] += rng.uniform(-_MAX_SHIFT, _MAX_SHIFT, 2) * side
    return cv2.warpAffine(turned, matrix, (side, side), borderMode=cv2.BORDER_REFLECT)
