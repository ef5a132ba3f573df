"""Images decoded once, at the size the network sees, into a cache of bounded size."""

from threading import Lock

import cv2
import numpy as np

from fishbench_datasets.images import load_rgb
from fishbench_datasets.types import Sample

PADDING = 114  # the grey that the pretrained YOLO and RTMDet models know as "outside the image"


class Frames:
    """The first images asked for stay until the budget is spent; the rest are decoded at each use.

    Training reads at random, so evicting would gain nothing.
    """

    def __init__(self, imgsz: int, *, stretch: bool, budget_bytes: int) -> None:
        self.imgsz = imgsz
        self.stretch = stretch
        self._room = budget_bytes
        self._kept: dict[str, np.ndarray] = {}
        self._lock = Lock()

    def size_of(self, sample: Sample) -> tuple[int, int]:
        if self.stretch:
            return self.imgsz, self.imgsz
        scale = self.imgsz / max(sample.width, sample.height)
        return max(round(sample.width * scale), 1), max(round(sample.height * scale), 1)

    def pixels(self, sample: Sample) -> np.ndarray:
        if (kept := self._kept.get(sample.digest)) is not None:
            return kept
        pixels = resized(load_rgb(sample.path), self.size_of(sample))
        with self._lock:
            if pixels.nbytes <= self._room and sample.digest not in self._kept:
                self._room -= pixels.nbytes
                self._kept[sample.digest] = pixels
        return pixels


def resized(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR)
