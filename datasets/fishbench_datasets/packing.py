"""Samples as plain arrays, for the index cache and for the image lists that a run keeps."""

import json
from collections.abc import Mapping, Sequence

import numpy as np

from fishbench_datasets.types import Sample

_COLUMNS = ("path", "name", "width", "height", "digest", "look", "outlines", "split", "image_id", "block")


def as_array(value: object) -> np.ndarray:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def from_array(array: np.ndarray) -> dict:
    return json.loads(array.tobytes())


def pack_samples(samples: Sequence[Sample]) -> dict[str, np.ndarray]:
    return {
        "images": as_array({column: [getattr(each, column) for each in samples] for column in _COLUMNS}),
        "true_counts": np.array([len(each.labels) for each in samples], np.int64),
        "true_boxes_xyxy": np.concatenate([np.zeros((0, 4)), *(each.boxes_xyxy for each in samples)]),
        "true_labels": np.concatenate([np.zeros(0, np.int64), *(each.labels for each in samples)]),
        "true_crowd": np.concatenate([np.zeros(0, bool), *(each.crowd for each in samples)]),
    }


def unpack_samples(arrays: Mapping[str, np.ndarray]) -> list[Sample]:
    columns = from_array(arrays["images"])
    boxes, labels, crowd = arrays["true_boxes_xyxy"], arrays["true_labels"], arrays["true_crowd"]
    edges = [0, *np.cumsum(arrays["true_counts"]).tolist()]
    return [
        Sample(
            **dict(zip(columns, row, strict=True)),
            boxes_xyxy=boxes[start:end],
            labels=labels[start:end],
            crowd=crowd[start:end],
        )
        for start, end, *row in zip(edges[:-1], edges[1:], *columns.values(), strict=True)
    ]
