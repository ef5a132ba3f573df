"""Box arithmetic that several families need."""

import torch
from torch import Tensor
from torchvision.ops import batched_nms

from fishbench_adapters.adapter import Limits

MAX_CANDIDATES = 30_000


def suppress(boxes_xyxy: Tensor, scores: Tensor, labels: Tensor, limits: Limits) -> Tensor:
    """Indices of the candidates that pass the floor and NMS, best first. There is no time limit."""
    candidates = torch.nonzero(scores > limits.score_floor)[:, 0]
    if len(candidates) > MAX_CANDIDATES:
        candidates = candidates[scores[candidates].topk(MAX_CANDIDATES).indices]
    kept = batched_nms(boxes_xyxy[candidates], scores[candidates], labels[candidates], limits.nms_iou)
    return candidates[kept[: limits.max_detections]]
