"""RT-DETR from ultralytics."""

import math
import re
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torchvision.ops import box_convert

from fishbench_adapters.adapter import CLASS_PRIOR, Adapter, Detections, Limits, Target
from fishbench_adapters.backbones import adapt_stem, copy_layers
from fishbench_adapters.checkpoints import State
from fishbench_adapters.deformable_attention import LookupAttention
from fishbench_adapters.precision import full_precision, in_float32, require_finite
from fishbench_adapters.ultralytics_library import MSDeformAttn, architecture, label_batch, save_for_ultralytics, tasks

_CLASS_BIAS = re.compile(r"model\.\d+\.enc_score_head\.bias")


class RtdetrAdapter(Adapter):
    network: Any

    def build(self, state: State) -> nn.Module:
        network = tasks.RTDETRDetectionModel(architecture(self.spec.variant, self.classes), verbose=False)
        network.nc = self.classes
        head = network.model[-1]
        # Ultralytics scales this bias by classes / 80, which for one class means a score of 0.486 everywhere.
        for layer in (head.enc_score_head, *head.dec_score_head):
            nn.init.constant_(layer.bias, math.log(CLASS_PRIOR / (1 - CLASS_PRIOR)))
        return network

    def class_layers(self) -> list[str]:
        head = self.network.model[-1]
        return [f"model.{head.i}.{name}" for name in ("enc_score_head", "dec_score_head", "denoising_class_embed")]

    @classmethod
    def count_classes(cls, state: State) -> int:
        return len(state[next(filter(_CLASS_BIAS.fullmatch, state), "the class layer")])

    def load_backbone(self, donor: nn.Module) -> None:
        backbone = self.network.model[: len(self.network.yaml["backbone"])]
        copy_layers(donor, backbone)
        adapt_stem(backbone, mean=[0.0] * 3, std=[1.0] * 3)

    def save_native(self, folder: Path, classes: Sequence[str]) -> tuple[Path, str]:
        return save_for_ultralytics(self, folder, classes, "RTDETR")

    def loss(self, images: Tensor, targets: Sequence[Target]) -> dict[str, Tensor]:
        labels = label_batch(images, targets)
        denoising = {
            "cls": labels["cls"].long().flatten(),
            "bboxes": labels["bboxes"],
            "batch_idx": labels["batch_idx"].long(),
            "gt_groups": [len(target.labels) for target in targets],
        }
        outputs = self._forward(images, denoising)
        with full_precision(images):
            return {"total": self.network.loss(labels | {"img": images}, outputs)[0]}

    def detect(self, images: Tensor, limits: Limits) -> list[Detections]:
        """One box per query, so there is no NMS, and no more detections than queries."""
        _, (boxes, logits, *_) = self._forward(images, None)
        require_finite(logits)
        height, width = images.shape[2:]
        found = []
        for rows in self.network.model[-1].postprocess(boxes[0], logits[0].sigmoid()):
            rows = rows[rows[:, 4] > limits.score_floor][: limits.max_detections]
            corners = box_convert(rows[:, :4], "cxcywh", "xyxy") * rows.new_tensor([width, height, width, height])
            found.append(Detections(corners, rows[:, 4], rows[:, 5].long()))
        return found

    def _forward(self, images: Tensor, denoising: dict[str, Any] | None) -> Any:
        with ExitStack() as stack:
            # The decoder's anchors, and so its boxes, take their type from these layers' output.
            for layer in self.network.model[-1].input_proj:
                stack.enter_context(layer.register_forward_hook(lambda module, inputs, output: output.float()))
            # Only for the pass, so that an exported checkpoint names none of our classes.
            for layer in self.network.model[-1].decoder.layers:
                layer.cross_attn.__class__ = LookupAttention
                stack.callback(setattr, layer.cross_attn, "__class__", MSDeformAttn)
            for module in self.network.modules():
                if isinstance(module, nn.MultiheadAttention):
                    stack.enter_context(module.register_forward_pre_hook(_without_weights, with_kwargs=True))
            return in_float32(self.network.predict(images, batch=denoising))


def _without_weights(module: nn.Module, arguments: Any, keywords: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Ultralytics asks for the attention weights and drops them, which keeps torch from its fused kernels."""
    return arguments, keywords | {"need_weights": False}
