"""RTMDet from mmdet."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fishbench_adapters.adapter import Adapter, Detections, Limits, Target
from fishbench_adapters.boxes import MAX_CANDIDATES, suppress
from fishbench_adapters.checkpoints import State
from fishbench_adapters.mmdet_library import ConfigDict, InstanceData, build_detector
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
        config = ConfigDict(nms_pre=MAX_CANDIDATES, min_bbox_size=0, score_thr=limits.score_floor)
        found = []
        with full_precision(images):
            head = self.network.bbox_head
            for each in head.predict_by_feat(logits, distances, None, _metas(images), config, with_nms=False):
                kept = suppress(each.bboxes, each.scores, each.labels, limits)
                found.append(Detections(each.bboxes[kept], each.scores[kept], each.labels[kept]))
        return found

    def _raw_outputs(self, images: Tensor) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        normaliser = self.network.data_preprocessor
        bgr = (images.flip(1) * 255 - normaliser.mean) / normaliser.std
        return in_float32(self.network(bgr, mode="tensor"))


def _metas(images: Tensor) -> list[dict[str, Any]]:
    return [dict.fromkeys(("img_shape", "pad_shape"), tuple(images.shape[2:]))] * len(images)
