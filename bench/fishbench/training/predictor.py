"""Detections for many images, in batches, mapped back to the original pixels."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby
from queue import SimpleQueue
from typing import Any

import cv2
import numpy as np
import torch

from fishbench.scoring.found import Found
from fishbench.training.frames import PADDING, Frames, resized
from fishbench.training.hardware import Hardware, is_out_of_memory
from fishbench.training.parallel import in_chunks, in_lanes, networks_at_once
from fishbench_adapters.adapter import Adapter, Detections, Limits
from fishbench_datasets.masks import encode_mask
from fishbench_datasets.types import Sample

STRIDE = 32
_STREAM_BATCH = 16  # a caller that draws on its frames holds a few batches of them at full size
# Pixels and images. A CPU is fastest while a batch's activations fit its cache; a GPU wants large batches.
_BATCH_LIMITS = {"cpu": (8 * 256 * 256, 16), "mps": (8 * 640 * 640, 32), "cuda": (32 * 640 * 640, 128)}


class Predictor:
    """Predicts with a fused copy of the adapter's weights as they are now."""

    def __init__(self, adapter: Adapter, frames: Frames, hardware: Hardware, limits: Limits) -> None:
        self.adapter = copy.deepcopy(adapter)
        self.adapter.network.eval().requires_grad_(False)
        self.adapter.fuse()
        hardware.place(self.adapter.network)
        self.frames = frames
        self.hardware = hardware
        self.limits = limits
        pixels, most = _BATCH_LIMITS[hardware.device.type]
        self.batch_size = min(max(pixels // frames.imgsz**2, 1), most)
        self._idle: SimpleQueue[Adapter] = SimpleQueue()
        self._idle.put(self.adapter)
        # Adapters keep state during a pass, so each lane has its own. They share the weights.
        tensors = (*self.adapter.network.parameters(), *self.adapter.network.buffers())
        for _ in range(networks_at_once(hardware) - 1):
            self._idle.put(copy.deepcopy(self.adapter, {id(each): each for each in tensors}))

    def predict(self, samples: Sequence[Sample]) -> list[Found]:
        def predict_rows(rows: Sequence[int]) -> list[tuple[int, Found]]:
            batch = [samples[row] for row in rows]
            return list(zip(rows, self._predict_batch(batch, map(self.frames.pixels, batch)), strict=True))

        found = dict(chain.from_iterable(in_lanes(predict_rows, self._batches(samples), self.hardware)))
        return [found[row] for row in range(len(samples))]

    def predict_stream(self, images: Iterable[np.ndarray]) -> Iterator[Found]:
        """In order, reading only a few batches ahead."""

        def shrunk(image: np.ndarray) -> tuple[Sample, np.ndarray]:
            sample = Sample("", "", image.shape[1], image.shape[0])
            return sample, resized(image, self.frames.size_of(sample))

        alike = groupby(map(shrunk, images), lambda pair: self._input_size(pair[0]))
        batches = (batch for _, pairs in alike for batch in in_chunks(pairs, min(self.batch_size, _STREAM_BATCH)))
        for found in in_lanes(
            lambda batch: self._predict_batch(*zip(*batch, strict=True)), batches, self.hardware, gpu_lanes=2
        ):
            yield from found

    def _predict_batch(self, samples: Sequence[Sample], pixels: Iterable[np.ndarray]) -> list[Found]:
        images = np.stack(list(map(self._padded, samples, pixels)))
        adapter = self._idle.get()
        try:
            detections = [each.on_cpu() for each in self._detect(adapter, images)]
        finally:
            self._idle.put(adapter)
        return list(map(self._in_original_pixels, detections, samples))

    def _input_size(self, sample: Sample) -> tuple[int, ...]:
        return tuple(self._layout(sample)[1])

    def _layout(self, sample: Sample) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The resized image's size, the input's size, and the image's corner in the input."""
        size = np.array(self.frames.size_of(sample))
        padded = -(-size // STRIDE) * STRIDE
        return size, padded, (padded - size) // 2

    def _batches(self, samples: Sequence[Sample]) -> list[list[int]]:
        """Only images of one padded shape share a batch, so that no image's result depends on its neighbours."""
        by_shape: dict[tuple[int, ...], list[int]] = {}
        for row, sample in enumerate(samples):
            by_shape.setdefault(self._input_size(sample), []).append(row)
        return [batch for rows in by_shape.values() for batch in in_chunks(rows, self.batch_size)]

    def _padded(self, sample: Sample, pixels: np.ndarray) -> np.ndarray:
        (width, height), padded, (left, top) = self._layout(sample)
        image = np.full((padded[1], padded[0], 3), PADDING, np.uint8)
        image[top : top + height, left : left + width] = pixels
        return image

    def _detect(self, adapter: Adapter, images: np.ndarray) -> Iterator[Detections]:
        while len(images):
            part = images[: self.batch_size]
            try:
                with torch.no_grad(), self.hardware.autocast():
                    detections = adapter.detect(self.hardware.as_input(torch.from_numpy(part)), self.limits)
            except RuntimeError as error:
                if not is_out_of_memory(error) or len(part) == 1:
                    raise
                self.batch_size = len(part) // 2
                continue
            images = images[len(part) :]
            yield from detections

    def _in_original_pixels(self, detections: Detections, sample: Sample) -> Found:
        size, padded, corner = self._layout(sample)
        original = np.array([sample.width, sample.height])
        boxes = (detections.boxes_xyxy.numpy() - np.tile(corner, 2)) * np.tile(original / size, 2)
        scores = detections.scores.float().numpy()
        if not (np.isfinite(boxes).all() and np.isfinite(scores).all()):
            raise FloatingPointError("the network's boxes are not finite")
        boxes = boxes.clip(0, np.tile(original, 2)).astype(np.float32)
        inside = (boxes[:, 2:] > boxes[:, :2]).all(1)  # the others lie wholly in the padding
        masks = []
        if detections.mask_logits is not None:
            logits = detections.mask_logits.numpy()[inside]
            cells_per_input_px = np.array(logits.shape[:0:-1]) / padded
            scale, shift = size / original * cells_per_input_px, corner * cells_per_input_px
            masks = [_mask(each, box, scale, shift, sample) for each, box in zip(logits, boxes[inside], strict=True)]
        return Found(boxes[inside], scores[inside], detections.labels.numpy()[inside], masks)


def _mask(logits: np.ndarray, box: np.ndarray, scale: np.ndarray, shift: np.ndarray, sample: Sample) -> dict[str, Any]:
    """Sample the logits at each original pixel inside the box. Pixel p lies at p * scale + shift in them."""
    left, top, right, bottom = np.rint(box).astype(int).tolist()
    mask = np.zeros((sample.height, sample.width), np.uint8, order="F")
    if right > left and bottom > top:
        start = (np.array([left, top]) + 0.5) * scale + shift - 0.5
        matrix = np.array([[scale[0], 0, start[0]], [0, scale[1], start[1]]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        inside = cv2.warpAffine(
            logits, matrix, (right - left, bottom - top), flags=flags, borderMode=cv2.BORDER_REPLICATE
        )
        mask[top:bottom, left:right] = inside > 0
    return encode_mask(mask)
