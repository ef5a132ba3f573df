"""The protocol's fixed numbers."""

from collections.abc import Iterable

SCORE_FLOOR = 0.001
DEFAULT_THRESHOLD = 0.25
DEFAULT_NMS_IOU = 0.7
DEFAULT_MAX_DETECTIONS = 300
TARGET_RECALL = 0.9
NAMED_SOURCES = ("coco", "voc", "imagenet")
EMPTY_FRAMES = "empty"


def detection_cap(boxes_per_image: Iterable[int]) -> int:
    """The default cap, raised where a school is so dense that it would cut real fish off."""
    return max([DEFAULT_MAX_DETECTIONS, *(2 * count for count in boxes_per_image)])
