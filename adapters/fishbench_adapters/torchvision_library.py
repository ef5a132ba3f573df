"""What torchvision's detectors share. They count background as class 0."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchvision.models.detection.image_list import ImageList

from fishbench_adapters.adapter import CLASS_PRIOR, Detections, Target


def image_list(network: Any, images: Tensor) -> ImageList:
    """Normalised as the network's transform would, without its resizing: the engine has sized the images."""
    mean, std = (
        images.new_tensor(each)[:, None, None] for each in (network.transform.image_mean, network.transform.image_std)
    )
    return ImageList((images - mean) / std, [tuple(images.shape[2:])] * len(images))


def native_targets(targets: Sequence[Target]) -> list[dict[str, Tensor]]:
    return [{"boxes": target.boxes_xyxy, "labels": target.labels + 1} for target in targets]


def detections_of(results: Sequence[dict[str, Tensor]]) -> list[Detections]:
    return [Detections(each["boxes"], each["scores"], each["labels"] - 1) for each in results]


@torch.no_grad()
def favour_background(layer: Any, classes: int) -> None:
    """Start a softmax class layer at the class prior."""
    layer.weight.normal_(std=0.001)
    layer.bias.zero_().view(-1, classes + 1)[:, 0] = math.log(classes * (1 - CLASS_PRIOR) / CLASS_PRIOR)
