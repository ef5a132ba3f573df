"""Detections in original image pixels, and the file that a run keeps them in."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fishbench_datasets.packing import as_array, from_array, pack_samples, unpack_samples
from fishbench_datasets.places import replacing
from fishbench_datasets.types import Sample


@dataclass(frozen=True)
class Found:
    """One image's detections."""

    boxes_xyxy: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    masks: Sequence[dict[str, Any]] = ()  # run-length encoded; one per box, or none

    def keeping(self, rows: np.ndarray) -> "Found":
        masks = [self.masks[row] for row in rows] if self.masks else ()
        return Found(self.boxes_xyxy[rows], self.scores[rows], self.labels[rows], masks)


@dataclass(frozen=True)
class Predictions:
    """Images with their true labels, and what was found in each."""

    samples: Sequence[Sample]
    found: Sequence[Found]

    def paths(self) -> set[str]:
        return {sample.path for sample in self.samples}

    def split(self, name: str) -> "Predictions":
        return self._rows([row for row, sample in enumerate(self.samples) if sample.split == name])

    def without(self, digests: Collection[str]) -> "Predictions":
        return self._rows([row for row, sample in enumerate(self.samples) if sample.digest not in digests])

    def without_fish(self) -> "Predictions":
        return self._rows([row for row, sample in enumerate(self.samples) if not len(sample.labels)])

    def _rows(self, rows: Sequence[int]) -> "Predictions":
        return Predictions([self.samples[row] for row in rows], [self.found[row] for row in rows])

    def save(self, file: Path) -> None:
        with replacing(file) as draft:
            np.savez_compressed(
                draft,
                counts=np.array([len(each.scores) for each in self.found]),
                boxes_xyxy=np.concatenate([each.boxes_xyxy for each in self.found]),
                scores=np.concatenate([each.scores for each in self.found]),
                labels=np.concatenate([each.labels for each in self.found]),
                masks=as_array({"rle": [mask for each in self.found for mask in each.masks]}),
                **pack_samples(self.samples),  # type: ignore[arg-type]
            )

    @classmethod
    def load(cls, file: Path) -> "Predictions":
        with np.load(file) as arrays:
            boxes, scores, labels = arrays["boxes_xyxy"], arrays["scores"], arrays["labels"]
            masks = from_array(arrays["masks"])["rle"]
            ends = np.cumsum(arrays["counts"]).tolist()
            spans = map(slice, [0, *ends], ends)
            return cls(unpack_samples(arrays), [Found(boxes[at], scores[at], labels[at], masks[at]) for at in spans])
