"""torchvision's Faster R-CNN."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models import get_model

from fishbench_adapters.adapter import Adapter, Detections, Limits, Target
from fishbench_adapters.backbones import copy_layers
from fishbench_adapters.checkpoints import State
from fishbench_adapters.precision import autocast_only_in, require_finite
from fishbench_adapters.roi_pooling import LookupRoIAlign
from fishbench_adapters.torchvision_library import detections_of, favour_background, image_list, native_targets

# torchvision trains on 512 of the best 2,000 proposals: nearly all easy background, at four times the cost.
_REGIONS_PER_IMAGE = 128
_TRAINING_PROPOSALS = 384
_IMAGES_PER_PART = 2  # in prediction on the CPU, where an image's regions take up to 100 MB whatever its size


class FasterRcnnAdapter(Adapter):
    network: Any

    def build(self, state: State) -> nn.Module:
        # Most checkpoints that users bring are of the first ResNet-50 model, whose box head has no convolutions.
        is_first_version = "roi_heads.box_head.fc6.weight" in state
        self._variant = self.spec.variant.removesuffix("_v2") if is_first_version else self.spec.variant
        network = get_model(
            self._variant,
            weights=None,
            weights_backbone=None,
            num_classes=self.classes + 1,
            box_roi_pool=LookupRoIAlign(["0", "1", "2", "3"], output_size=7, sampling_ratio=2),
            box_batch_size_per_image=_REGIONS_PER_IMAGE,
            rpn_pre_nms_top_n_train=2 * _TRAINING_PROPOSALS,
            rpn_post_nms_top_n_train=_TRAINING_PROPOSALS,
        )
        favour_background(network.roi_heads.box_predictor.cls_score, self.classes)
        self._proposal_floor = network.rpn.score_thresh
        return network

    def class_layers(self) -> list[str]:
        return ["roi_heads.box_predictor.cls_score", "roi_heads.box_predictor.bbox_pred"]

    @classmethod
    def count_classes(cls, state: State) -> int:
        return len(state["roi_heads.box_predictor.cls_score.bias"]) - 1

    def current_name(self, stored: str) -> str:
        """The published MobileNet weights date from before these layers were wrapped in blocks."""
        stored = re.sub(r"^(backbone\.fpn\.\w+_blocks\.\d+)\.(weight|bias)$", r"\1.0.\2", stored)
        return re.sub(r"^rpn\.head\.conv\.(weight|bias)$", r"rpn.head.conv.0.0.\1", stored)

    def native_constructor(self) -> str:
        arguments = f"num_classes={self.classes + 1}, min_size={self.imgsz}, max_size={self.imgsz}"
        return f"torchvision.models.detection.{self._variant}(weights_backbone=None, {arguments})"

    def load_backbone(self, donor: nn.Module) -> None:
        copy_layers(donor, self.network.backbone.body)

    def loss(self, images: Tensor, targets: Sequence[Target]) -> dict[str, Tensor]:
        # With a floor, a batch with no fish can be left with no region, and the mean of no losses is NaN.
        self.network.rpn.score_thresh = 0.0
        return {
            name.removeprefix("loss_"): term for name, term in self._forward(images, native_targets(targets))[1].items()
        }

    def detect(self, images: Tensor, limits: Limits) -> list[Detections]:
        heads = self.network.roi_heads
        self.network.rpn.score_thresh = self._proposal_floor
        heads.score_thresh, heads.nms_thresh = limits.score_floor, limits.nms_iou
        heads.detections_per_img = limits.max_detections
        with heads.box_predictor.register_forward_hook(lambda module, inputs, outputs: require_finite(*outputs)):
            return detections_of(self._forward(images, None)[0])

    def _forward(
        self, images: Tensor, targets: list[dict[str, Tensor]] | None
    ) -> tuple[list[dict[str, Tensor]], dict[str, Tensor]]:
        network = self.network
        with autocast_only_in(images, network.backbone, network.rpn.head, network.roi_heads.box_head):
            batch = image_list(network, images)
            features = network.backbone(batch.tensors)
            require_finite(features["pool"])
            proposals, proposal_losses = network.rpn(batch, features, targets)
            if torch.jit.is_tracing():  # ONNX cannot reshape no regions. This one has no area, so it yields no box.
                proposals = [torch.cat([each, each.new_zeros(1, 4)]) for each in proposals]
            if targets or images.device.type != "cpu" or len(images) <= _IMAGES_PER_PART:
                results, region_losses = network.roi_heads(features, proposals, batch.image_sizes, targets)
                return results, proposal_losses | region_losses
            results = []
            for part in (slice(start, start + _IMAGES_PER_PART) for start in range(0, len(images), _IMAGES_PER_PART)):
                maps = {name: each[part] for name, each in features.items()}
                results += network.roi_heads(maps, proposals[part], batch.image_sizes[part])[0]
            return results, {}
