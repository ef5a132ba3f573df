"""Outlines (polygons or run-length encodings) to pixels and back."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from fishbench_datasets.types import Outline


def encode_mask(mask: np.ndarray) -> dict[str, Any]:
    return _as_text(coco_mask.encode(np.asfortranarray(mask, np.uint8)))


def decode_mask(outline: Outline, width: int, height: int) -> np.ndarray:
    return coco_mask.decode(as_rle(outline, width, height))


def as_rle(outline: Outline, width: int, height: int) -> dict[str, Any]:
    if isinstance(outline, list):
        return _as_text(coco_mask.merge(coco_mask.frPyObjects(outline, height, width)))
    return outline


def checked_outline(segmentation: Any, width: int, height: int) -> Outline | None:
    """A COCO segmentation that is safe to hand to pycocotools' C code, or None if it is empty."""
    if not segmentation:
        return None
    if isinstance(segmentation, dict):
        if list(segmentation["size"]) != [height, width]:
            raise ValueError(f"its mask has size {segmentation['size']}, but the image has [{height}, {width}]")
        counts = segmentation["counts"]
        runs = _runs(counts) if isinstance(counts, str) else [int(run) for run in counts]
        if min(runs, default=-1) < 0 or sum(runs) != width * height:
            raise ValueError("its run-length mask does not cover the image")
        return _as_text(coco_mask.frPyObjects({"size": [height, width], "counts": runs}, height, width))
    rings = segmentation if isinstance(segmentation[0], list) else [segmentation]
    polygons = [[float(value) for value in ring] for ring in rings if len(ring) >= 6]
    reach = 4 * max(width, height)
    if any(len(ring) % 2 or not all(abs(value) < reach for value in ring) for ring in polygons):
        raise ValueError("its polygon is not a list of x, y pairs near the image")
    return polygons or None


def outline_box_xyxy(outline: Outline) -> Sequence[float]:
    if isinstance(outline, dict):
        x, y, width, height = coco_mask.toBbox(outline).tolist()
        return x, y, x + width, y + height
    xs, ys = ([value for ring in outline for value in ring[axis::2]] for axis in (0, 1))
    return min(xs), min(ys), max(xs), max(ys)


def _as_text(rle: dict[str, Any]) -> dict[str, Any]:
    return {"size": [int(side) for side in rle["size"]], "counts": rle["counts"].decode()}


def _runs(text: str) -> list[int]:
    """Run lengths from COCO's compressed form: five bits a character, each run relative to the one two before."""
    runs: list[int] = []
    value = shift = 0
    for character in text:
        code = ord(character) - 48
        value |= (code & 31) << shift
        shift += 5
        if shift > 64:
            raise ValueError("its run-length mask is malformed")
        if not code & 32:
            value -= (1 << shift) if code & 16 else 0
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs
