"""torchvision's SSDLite, on MobileNetV3 or MobileNetV2."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models import mobilenet_v2, mobilenet_v3_large
from torchvision.models.detection.anchor_utils import DefaultBoxGenerator
from torchvision.models.detection.ssd import SSD
from torchvision.models.detection.ssdlite import SSDLiteFeatureExtractorMobileNet, SSDLiteHead
from torchvision.ops import box_iou

from fishbench_adapters.adapter import Adapter, Detections, Limits, Target
from fishbench_adapters.backbones import adapt_stem, copy_layers
from fishbench_adapters.checkpoints import State
from fishbench_adapters.precision import autocast_only_in, full_precision, require_finite
from fishbench_adapters.torchvision_library import detections_of, favour_background, image_list

_NORM = partial(nn.BatchNorm2d, eps=0.001, momentum=0.03)
_ANCHORS_PER_CELL = 6
_REDUCED_TAIL_WIDTH = 480
_NATIVE_SIZE = 320
# SSD mines three negatives per positive, so an image with no fish would teach it nothing.
_MIN_NEGATIVES = 32


class SsdAdapter(Adapter):
    network: Any

    def build(self, state: State) -> nn.Module:
        if self.spec.variant == "mobilenet_v2":
            layers, split = mobilenet_v2(norm_layer=_NORM).features, 14
            layers[split].block = layers[split].conv  # the extractor cuts this block open, under MobileNetV3's name
        else:
            # The COCO weights have half the channels in the last stage; ImageNet's have them all.
            reduced = len(state.get("backbone.features.1.3.0.weight", ())) == _REDUCED_TAIL_WIDTH
            layers, split = mobilenet_v3_large(norm_layer=_NORM, reduced_tail=reduced).features, 13
        backbone = SSDLiteFeatureExtractorMobileNet(layers, split, _NORM)
        widths = [backbone.features[0][-1].out_channels, layers[-1].out_channels, 512, 256, 256, 128]
        anchors = DefaultBoxGenerator([[2, 3]] * len(widths), min_ratio=0.2, max_ratio=0.95)
        head = SSDLiteHead(widths, anchors.num_anchors_per_location(), self.classes + 1, _NORM)
        for block in head.classification_head.module_list:
            favour_background(block[-1], self.classes)
        return SSD(backbone, anchors, (self.imgsz, self.imgsz), self.classes + 1, [0.5] * 3, [0.5] * 3, head)

    def class_layers(self) -> list[str]:
        levels = range(len(self.network.head.classification_head.module_list))
        return [f"head.classification_head.module_list.{level}.1" for level in levels]

    @classmethod
    def count_classes(cls, state: State) -> int:
        return len(state["head.classification_head.module_list.0.1.bias"]) // _ANCHORS_PER_CELL - 1

    def native_constructor(self) -> str:
        if self.spec.variant == "mobilenet_v2" or self.imgsz != _NATIVE_SIZE:  # torchvision has no function for these
            spec = f"fishbench_adapters.models.find_model('{self.spec.name}')"
            arguments = f"{spec}, {self.classes}, {self.imgsz}, torch.load('model.pth')"
            return f"fishbench_adapters.ssd.SsdAdapter({arguments}).network"
        # It builds the full tail only if it is asked for ImageNet weights.
        backbone = None if self.network.backbone.features[1][-1].out_channels == _REDUCED_TAIL_WIDTH else "DEFAULT"
        arguments = f"weights_backbone={backbone!r}, num_classes={self.classes + 1}"
        return f"torchvision.models.detection.ssdlite320_mobilenet_v3_large({arguments})"

    def load_backbone(self, donor: nn.Module) -> None:
        features, transform = self.network.backbone.features, self.network.transform
        copy_layers(donor, features)
        adapt_stem(features, transform.image_mean, transform.image_std)

    def loss(self, images: Tensor, targets: Sequence[Target]) -> dict[str, Tensor]:
        if len(images) == 1:  # the last feature map is 1x1, and BatchNorm needs two values
            images, targets = torch.cat([images, images.flip(3)]), [*targets, _mirrored(targets[0], images.shape[3])]
        outputs, anchors = self._raw_outputs(images)
        with full_precision(images):
            labels = torch.zeros(outputs["cls_logits"].shape[:2], dtype=torch.long, device=images.device)
            boxes = anchors[0].repeat(len(images), 1, 1)
            for index, target in enumerate(targets):
                if len(target.labels):
                    matched = self.network.proposal_matcher(box_iou(target.boxes_xyxy, anchors[0]))
                    labels[index] = torch.where(matched >= 0, target.labels[matched] + 1, 0)
                    boxes[index] = target.boxes_xyxy[matched]
            positive = labels > 0
            offsets = self.network.box_coder.encode_single(boxes[positive], torch.stack(anchors)[positive])
            box_loss = functional.smooth_l1_loss(outputs["bbox_regression"][positive], offsets, reduction="sum")

            errors = functional.cross_entropy(outputs["cls_logits"].transpose(1, 2), labels, reduction="none")
            quota = (self.network.neg_to_pos_ratio * positive.sum(1, keepdim=True)).clamp(min=_MIN_NEGATIVES)
            ranks = errors.detach().masked_fill(positive, -torch.inf).argsort(1, descending=True).argsort(1)
            count = positive.sum().clamp(min=len(images))
            return {"box": box_loss / count, "cls": errors[positive | (ranks < quota)].sum() / count}

    def detect(self, images: Tensor, limits: Limits) -> list[Detections]:
        network = self.network
        network.score_thresh, network.nms_thresh = limits.score_floor, limits.nms_iou
        network.detections_per_img = network.topk_candidates = limits.max_detections
        outputs, anchors = self._raw_outputs(images)
        require_finite(*outputs.values())
        with full_precision(images):
            return detections_of(network.postprocess_detections(outputs, anchors, [images.shape[2:]] * len(images)))

    def _raw_outputs(self, images: Tensor) -> tuple[dict[str, Tensor], list[Tensor]]:
        network = self.network
        with autocast_only_in(images, network.backbone, network.head):
            batch = image_list(network, images)
            features = list(network.backbone(batch.tensors).values())
            return network.head(features), network.anchor_generator(batch, features)


def _mirrored(target: Target, width: int) -> Target:
    left, top, right, bottom = target.boxes_xyxy.unbind(1)
    return Target(torch.stack([width - right, top, width - left, bottom], 1), target.labels)
