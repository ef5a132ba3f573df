"""RTMDet from mmdet."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fishbench_adapters.adapter import Adapter, Detections, Limits, Target
from fishbench_adapters.boxes import suppress
from fishbench_adapters.checkpoints import State
from fishbench_adapters.mmdet_library import InstanceData, build_detector
from fishbench_adapters.precision import full_precision, in_float32, require_finite

# mmdet calls these in older ways, which still work.
warnings.filterwarnings("ignore", "torch.meshgrid", UserWarning)
warnings.filterwarnings("ignore", category=FutureWarning, module=r"mmdet\.")


class RtmdetAdapter(Adapter):
    network: Any

    def build(self, state: State) -> nn.Module:
        network: Any = build_detector(self.spec.variant, self.classes)
        # What mmdet's init_weights does, without its page of log lines.
        for module in network.modules():
            if isinstance(module, nn.Conv2d):
                module.reset_parameters()
        network.bbox_head.init_weights()
        return network

    def class_layers(self) -> list[str]:
        return ["bbox_head.rtm_cls"]

    @classmethod
    def count_classes(cls, state: State) -> int:
        return len(state["bbox_head.rtm_cls.0.bias"])

    def current_name(self, stored: str) -> str | None:
        return None if stored.startswith("data_preprocessor.") else stored  # the config holds these constants

    def loss(self, images: Tensor, targets: Sequence[Target]) -> dict[str, Tensor]:
        logits, distances = self._raw_outputs(images)
        instances = [InstanceData(bboxes=target.boxes_xyxy, labels=target.labels) for target in targets]
        with full_precision(images):
            terms = self.network.bbox_head.loss_by_feat(logits, distances, instances, _metas(images))
        return {name.removeprefix("loss_"): torch.stack(levels).sum() for name, levels in terms.items()}

    def detect(self, images: Tensor, limits: Limits) -> list[Detections]:
        logits, distances = self._raw_outputs(images)
        require_finite(*logits)
        head, found = self.network.bbox_head, []
        with full_precision(images):
            centres = torch.cat(
                head.prior_generator.grid_priors([each.shape[2:] for each in logits], device=images.device)
            )
            scores, sides = (
                torch.cat([each.flatten(2) for each in levels], 2).transpose(1, 2) for levels in (logits, distances)
            )
            # As in mmdet, each place offers its box once for every class.
            boxes = torch.cat([centres - sides[..., :2], centres + sides[..., 2:]], 2).clamp(min=0)
            boxes = torch.stack([boxes[..., side].clamp(max=images.shape[3 - side % 2]) for side in range(4)], 2)
            boxes, scores = boxes.repeat(1, self.classes, 1), scores.transpose(1, 2).flatten(1).sigmoid()
            labels = torch.arange(self.classes, device=images.device)[:, None].expand(-1, centres.shape[0]).flatten()
            for index in range(len(images)):
                has_area = (boxes[index, :, 2:] > boxes[index, :, :2]).all(1)
                kept = suppress(boxes[index], scores[index] * has_area, labels, limits)
                found.append(Detections(boxes[index, kept], scores[index, kept], labels[kept]))
        return found

    def save_native(self, folder: Path, classes: Sequence[str]) -> tuple[Path, str]:
        meta = {"dataset_meta": {"classes": list(classes)}}
        torch.save({"state_dict": self.network.state_dict(), "meta": meta}, file := folder / "model.pth")
        options = {"model.bbox_head.num_classes": self.classes}
        return file, f"mmdet.apis.init_detector('configs/{self.spec.variant}', '{file.name}', cfg_options={options})"

    def _raw_outputs(self, images: Tensor) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        normaliser = self.network.data_preprocessor
        bgr = (images.flip(1) * 255 - normaliser.mean) / normaliser.std
        return in_float32(self.network(bgr, mode="tensor"))


def _metas(images: Tensor) -> list[dict[str, Any]]:
    return [dict.fromkeys(("img_shape", "pad_shape"), tuple(images.shape[2:]))] * len(images)
