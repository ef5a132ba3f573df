"""YOLOv8 and YOLO11 from ultralytics, with or without masks."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.ops import box_convert

from fishbench_adapters.adapter import Adapter, Detections, Limits, Target
from fishbench_adapters.boxes import suppress
from fishbench_adapters.checkpoints import State
from fishbench_adapters.precision import full_precision, in_float32, require_finite
from fishbench_adapters.ultralytics_library import DEFAULT_CFG, architecture, label_batch, save_for_ultralytics, tasks

_CLASS_WEIGHT = re.compile(r"model\.\d+\.cv3\.0\.2\.weight")


class YoloAdapter(Adapter):
    network: Any

    def build(self, state: State) -> nn.Module:
        # The class branch's width follows the class count, up to a point. Building for as many classes as the
        # checkpoint's branch is wide keeps its hidden layers, so that only the last layers are new.
        widths = [tensor.shape[1] for name, tensor in state.items() if _CLASS_WEIGHT.fullmatch(name)]
        model = tasks.SegmentationModel if self.spec.masks else tasks.DetectionModel
        network = model(architecture(self.spec.variant, min([*widths, 100]) if widths else self.classes), verbose=False)
        head = network.model[-1]
        for branch in head.cv3:
            branch[-1] = nn.Conv2d(branch[-1].in_channels, self.classes, 1)
        network.yaml["nc"] = head.nc = self.classes
        head.no = self.classes + 4 * head.reg_max
        head.bias_init()
        head.dynamic = True  # with cached anchors, an exported graph would fit one input shape
        network.args = DEFAULT_CFG
        return network

    def class_layers(self) -> list[str]:
        head = self.network.model[-1]
        return [f"model.{head.i}.cv3.{level}.2" for level in range(head.nl)]

    @classmethod
    def count_classes(cls, state: State) -> int:
        return len(state[next(filter(_CLASS_WEIGHT.fullmatch, state), "the class layer")])

    def save_native(self, folder: Path, classes: Sequence[str]) -> tuple[Path, str]:
        return save_for_ultralytics(self, folder, classes, "YOLO")

    def loss(self, images: Tensor, targets: Sequence[Target]) -> dict[str, Tensor]:
        outputs = self._raw_outputs(images)
        labels = label_batch(images, targets)
        if self.spec.masks:
            step = images.shape[-1] // outputs["proto"].shape[-1]
            maps = torch.stack([each.instances for each in targets if each.instances is not None])
            labels["masks"] = maps[:, step // 2 :: step, step // 2 :: step]
        with full_precision(images):
            terms, named = self.network.loss(labels, outputs)
        pairs = zip(named, terms / len(images), strict=True)
        return {
            name.removesuffix("_loss"): term for name, term in pairs if name != "sem_loss"
        }  # these have no such head

    def detect(self, images: Tensor, limits: Limits) -> list[Detections]:
        outputs = self._raw_outputs(images)
        require_finite(outputs["scores"])
        found = []
        with full_precision(images):
            decoded = self.network.model[-1]._inference(outputs).transpose(1, 2)
            boxes = box_convert(decoded[..., :4], "cxcywh", "xyxy")
            scores, labels = decoded[..., 4 : 4 + self.classes].max(2)
            for index in range(len(images)):
                kept = suppress(boxes[index], scores[index], labels[index], limits)
                logits = None
                if limits.masks:
                    coefficients = decoded[index, kept, 4 + self.classes :]
                    logits = torch.einsum("nc,chw->nhw", coefficients, outputs["proto"][index])
                found.append(Detections(boxes[index, kept], scores[index, kept], labels[index, kept], logits))
        return found

    def _raw_outputs(self, images: Tensor) -> dict[str, Any]:
        """The head's logits in float32. In evaluation mode it would decode them itself, in half precision."""
        self.network.model[-1].training = True
        outputs = self.network(images)
        return in_float32(outputs | {"feats": [each[:, :1] for each in outputs["feats"]]})  # only their sizes are used
