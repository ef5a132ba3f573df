"""Mosaic, zoom, shift, flip and colour. Fish-free images take the same path as all others."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from fishbench.training.frames import PADDING, Frames
from fishbench_adapters.spec import Recipe
from fishbench_datasets.masks import decode_mask
from fishbench_datasets.types import Sample

_MIN_SIDE_PX = 2
_MIN_VISIBLE_SHARE = 0.1
_MAX_ASPECT = 100


@dataclass(frozen=True)
class View:
    """A square training image and its labels."""

    pixels: np.ndarray
    boxes_xyxy: np.ndarray
    labels: np.ndarray
    instances: np.ndarray | None  # 0 is background and i + 1 is box i


class Augmenter:
    def __init__(self, samples: Sequence[Sample], frames: Frames, recipe: Recipe, *, masks: bool) -> None:
        self.samples = [sample.keeping(~sample.crowd) if sample.crowd.any() else sample for sample in samples]
        self.frames = frames
        self.recipe = recipe
        self.masks = masks

    def view(self, index: int, rng: np.random.Generator, *, mosaic: bool) -> View:
        side, recipe = self.frames.imgsz, self.recipe
        tiles = self._mosaic(index, rng) if mosaic and rng.random() < recipe.mosaic else self._single(index)
        zoom = rng.uniform(1 - recipe.scale, 1 + recipe.scale)
        centre = rng.uniform(0.5 - recipe.translate, 0.5 + recipe.translate, 2) * side

        pixels = np.full((side, side, 3), PADDING, np.uint8)
        instances = np.zeros((side, side), np.int32) if self.masks else None
        boxes, labels = np.zeros((0, 4)), np.zeros(0, np.int64)
        for sample, corner in tiles:
            start = np.rint(corner * zoom + centre).astype(int)
            size = np.maximum(np.rint((corner + self.frames.size_of(sample)) * zoom + centre).astype(int) - start, 1)
            low, high = start.clip(0, side), (start + size).clip(0, side)
            if (high <= low).any():
                continue
            window = np.s_[low[1] : high[1], low[0] : high[0]]
            pixels[window] = _resampled(self.frames.pixels(sample), size, low - start, high - low, cv2.INTER_LINEAR)
            whole = sample.boxes_xyxy * np.tile(size / (sample.width, sample.height), 2) + np.tile(start, 2)
            cut = whole.clip(np.tile(low, 2), np.tile(high, 2))
            kept = np.flatnonzero(_still_visible(whole, cut))
            if instances is not None:
                drawn = _instance_map(sample, kept, first_number=len(labels) + 1)
                instances[window] = _resampled(drawn, size, low - start, high - low, cv2.INTER_NEAREST)
            boxes, labels = np.concatenate([boxes, cut[kept]]), np.concatenate([labels, sample.labels[kept]])

        pixels = _shift_colours(pixels, rng.uniform(-1, 1, 3) * recipe.hsv)
        if rng.random() < recipe.flip:
            pixels = cv2.flip(pixels, 1)
            instances = None if instances is None else cv2.flip(instances, 1)
            boxes[:, [0, 2]] = side - boxes[:, [2, 0]]
        return View(pixels, boxes.astype(np.float32), labels, instances)

    def _single(self, index: int) -> list[tuple[Sample, np.ndarray]]:
        """Tiles are (image, its top left corner), measured from the point that lands near the view's centre."""
        sample = self.samples[index]
        return [(sample, np.array(self.frames.size_of(sample)) / -2)]

    def _mosaic(self, index: int, rng: np.random.Generator) -> list[tuple[Sample, np.ndarray]]:
        chosen = rng.permutation([index, *rng.integers(len(self.samples), size=3)])
        meeting = rng.uniform(-0.5, 0.5, 2) * self.frames.imgsz
        return [
            (self.samples[each], meeting - np.multiply(self.frames.size_of(self.samples[each]), quadrant))
            for each, quadrant in zip(chosen, ((1, 1), (0, 1), (1, 0), (0, 0)), strict=True)
        ]


def _resampled(image: np.ndarray, size: np.ndarray, offset: np.ndarray, extent: np.ndarray, method: int) -> np.ndarray:
    """The part at `offset` of `image` resized to `size`, without computing the rest."""
    scale = size / image.shape[1::-1]
    shift = (scale - 1) / 2 - offset  # OpenCV counts from pixel centres; boxes count from their corners
    matrix = np.array([[scale[0], 0, shift[0]], [0, scale[1], shift[1]]])
    return cv2.warpAffine(image, matrix, extent.tolist(), flags=method, borderMode=cv2.BORDER_REPLICATE)


def _still_visible(whole: np.ndarray, cut: np.ndarray) -> np.ndarray:
    sides = cut[:, 2:] - cut[:, :2]
    return (
        (sides.min(1) > _MIN_SIDE_PX)
        & (sides.max(1) < _MAX_ASPECT * sides.min(1))
        & (sides.prod(1) > _MIN_VISIBLE_SHARE * (whole[:, 2:] - whole[:, :2]).prod(1))
    )


def _instance_map(sample: Sample, rows: np.ndarray, first_number: int) -> np.ndarray:
    """Number each row's pixels. Where fish overlap the smaller one wins, or it would vanish."""
    drawn = np.zeros((sample.height, sample.width), np.uint16)
    areas = (sample.boxes_xyxy[rows, 2:] - sample.boxes_xyxy[rows, :2]).prod(1)
    for position in np.argsort(-areas):
        if outline := sample.outlines[rows[position]]:
            drawn[decode_mask(outline, sample.width, sample.height) > 0] = first_number + position
    return drawn


def _shift_colours(pixels: np.ndarray, gains: np.ndarray) -> np.ndarray:
    levels = np.arange(256)
    hue, saturation, value = (levels + gains[0] * 180) % 180, levels * (1 + gains[1]), levels * (1 + gains[2])
    table = np.stack([hue, saturation, value], 1).clip(0, 255).astype(np.uint8)[None]
    return cv2.cvtColor(cv2.LUT(cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV), table), cv2.COLOR_HSV2RGB)
