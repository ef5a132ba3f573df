"""Ultralytics, imported without what it does to a process: telemetry, installs, settings files and patches."""

import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
import yaml
from PIL import Image
from torch import Tensor
from torchvision.ops import box_convert

from fishbench_adapters.adapter import Adapter, Target


@contextmanager
def _contained() -> Iterator[None]:
    environment, cv2_threads = dict(os.environ), cv2.getNumThreads()
    patched = [
        (torch, "save"),
        (torch, "load"),
        (Image, "open"),
        (cv2, "imread"),
        (cv2, "imwrite"),
        (sys, "excepthook"),
    ]
    originals = [getattr(owner, name) for owner, name in patched]
    with tempfile.TemporaryDirectory() as settings, np.printoptions():
        os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_VERBOSE="0", YOLO_CONFIG_DIR=settings)
        try:
            yield
        finally:
            os.environ.clear()
            os.environ.update(environment)
            cv2.setNumThreads(cv2_threads)
            for (owner, name), original in zip(patched, originals, strict=True):
                setattr(owner, name, original)


with _contained():
    from ultralytics.nn import tasks
    from ultralytics.nn.modules import MSDeformAttn
    from ultralytics.utils import DEFAULT_CFG

__all__ = ["DEFAULT_CFG", "MSDeformAttn", "architecture", "label_batch", "save_for_ultralytics", "tasks"]


def architecture(variant: str, classes: int) -> dict[str, Any]:
    """The bundled description for 'file:scale'. Given a name, ultralytics would look in the working folder first."""
    file, _, scale = variant.partition(":")
    description = yaml.safe_load((files("ultralytics") / "cfg" / "models" / file).read_text("utf-8"))
    return description | {"scale": scale, "nc": classes}


def label_batch(images: Tensor, targets: Sequence[Target]) -> dict[str, Tensor]:
    """The labels as ultralytics' losses take them."""
    height, width = images.shape[2:]
    boxes = box_convert(torch.cat([target.boxes_xyxy for target in targets]), "xyxy", "cxcywh")
    return {
        "batch_idx": torch.cat([torch.full_like(each.labels, index) for index, each in enumerate(targets)]).float(),
        "cls": torch.cat([target.labels for target in targets]).float()[:, None],
        "bboxes": boxes / boxes.new_tensor([width, height, width, height]),
    }


def save_for_ultralytics(adapter: Adapter, folder: Path, classes: Sequence[str], loader: str) -> tuple[Path, str]:
    network: Any = adapter.network
    network.names = dict(enumerate(classes))
    arguments = {"task": "segment" if adapter.spec.masks else "detect", "imgsz": adapter.imgsz}
    torch.save({"model": network, "train_args": arguments}, file := folder / "model.pt")
    return file, f"ultralytics.{loader}('{file.name}')"
