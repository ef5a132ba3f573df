"""The interface between the engine and a detector family."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from fishbench_adapters.checkpoints import Checkpoint, State
from fishbench_adapters.errors import ModelError
from fishbench_adapters.spec import ModelSpec

CLASS_PRIOR = 0.01  # what a new class layer scores everywhere, so that it starts by seeing no fish


@dataclass(frozen=True)
class Target:
    """The labels of one training image, in pixels of the network's input. No fish gives shapes (0, 4) and (0,)."""

    boxes_xyxy: Tensor
    labels: Tensor
    instances: Tensor | None = None  # (H, W); 0 is background and i + 1 is box i. Only for mask models.


@dataclass(frozen=True)
class Detections:
    """What was found in one image, best first, in pixels of the network's input."""

    boxes_xyxy: Tensor
    scores: Tensor
    labels: Tensor
    mask_logits: Tensor | None = None  # (N, h, w), spanning the whole input at any resolution

    def __post_init__(self) -> None:
        count = len(self.scores)
        if self.boxes_xyxy.shape != (count, 4) or self.labels.shape != (count,):
            shapes = f"{tuple(self.boxes_xyxy.shape)} and {tuple(self.labels.shape)}"
            raise ValueError(f"{count} scores need boxes of shape ({count}, 4) and labels of ({count},), not {shapes}")

    def on_cpu(self) -> "Detections":
        logits = None if self.mask_logits is None else self.mask_logits.cpu()
        return Detections(self.boxes_xyxy.cpu(), self.scores.cpu(), self.labels.cpu(), logits)


@dataclass(frozen=True)
class Limits:
    score_floor: float
    nms_iou: float
    max_detections: int
    masks: bool = False


class Adapter(ABC):
    """One family's network, loss and decoding.

    Images arrive as (B, 3, H, W) RGB floats from 0 to 1, with sides that are multiples of 32. `loss` and `detect` are
    called under autocast: run the network in it, and the arithmetic on boxes under `precision.full_precision`.
    """

    def __init__(self, spec: ModelSpec, classes: int, imgsz: int, state: State | None = None) -> None:
        self.spec = spec
        self.classes = classes
        self.imgsz = imgsz
        self.network = self.build(state or {})

    @abstractmethod
    def build(self, state: State) -> nn.Module:
        """An untrained network. `state` is what will be loaded into it, for families whose shape depends on that."""

    @abstractmethod
    def loss(self, images: Tensor, targets: Sequence[Target]) -> dict[str, Tensor]:
        """Named terms, averaged over the batch. An image with no fish must push the scores down."""

    @abstractmethod
    def detect(self, images: Tensor, limits: Limits) -> list[Detections]: ...

    @abstractmethod
    def class_layers(self) -> list[str]:
        """Names of the modules whose shape depends on the number of classes."""

    @classmethod
    @abstractmethod
    def count_classes(cls, state: State) -> int:
        """How many classes a checkpoint of this family predicts."""

    def load_backbone(self, donor: nn.Module) -> None:
        """Take the weights of the timm model that the spec names."""
        raise NotImplementedError

    def save_native(self, folder: Path, classes: Sequence[str]) -> tuple[Path, str]:
        """Write the checkpoint that the family's library loads. Return the file, and how to load it."""
        torch.save(self.network.state_dict(), file := folder / "model.pth")
        return file, f"{self.native_constructor()}.load_state_dict(torch.load('{file.name}'))"

    def native_constructor(self) -> str:
        """Code that builds the library's untrained network."""
        return "network"

    def current_name(self, stored: str) -> str | None:
        """Today's name for a tensor that an older release of the library saved, or None if it is no longer one."""
        return stored

    def fuse(self) -> None:
        """Fold each BatchNorm into the convolution registered just before it. The network can then only predict."""
        for parent in list(self.network.eval().modules()):
            for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
                if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                    setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                    setattr(parent, norm_name, nn.Identity())

    def load(self, checkpoint: Checkpoint, *, with_class_layers: bool) -> None:
        """Load every tensor, or every one outside the class layers. Any mismatch is an error."""
        stored = {name: tensor for old, tensor in checkpoint.state.items() if (name := self.current_name(old))}
        skipped = () if with_class_layers else tuple(f"{name}." for name in self.class_layers())

        def shapes(state: State) -> dict[str, torch.Size]:
            kept = (name for name in state if not name.startswith(skipped) and not name.endswith("num_batches_tracked"))
            return {name: state[name].shape for name in kept}

        given, needed = shapes(stored), shapes(self.network.state_dict())
        if unmatched := [name for name in needed | given if given.get(name) != needed.get(name)]:
            raise ModelError(
                f"{checkpoint.file}: not a {self.spec.name} checkpoint; {len(unmatched)} tensors do not match, "
                f"the first being {unmatched[0]}. Check --model."
            )
        if broken := [name for name in given if not stored[name].isfinite().all()]:
            raise ModelError(f"{checkpoint.file}: {broken[0]} is not finite, so its training diverged. Use another.")
        self.network.load_state_dict({name: stored[name] for name in given}, strict=False)


def adapter_class(spec: ModelSpec) -> type[Adapter]:
    module, _, name = spec.adapter.partition(":")
    return getattr(import_module(module), name)
