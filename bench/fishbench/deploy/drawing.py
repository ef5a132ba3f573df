"""Pictures and videos with their detections drawn."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from fishbench.data.contact_sheet import draw_boxes
from fishbench.deploy.media import Frame
from fishbench.scoring.found import Found
from fishbench_datasets.places import replacing


class Annotator:
    def __init__(self, folder: Path, classes: Sequence[str]) -> None:
        self.folder = folder
        self.classes = classes
        self._open = ExitStack()
        self._video: Any = None

    def add(self, frame: Frame, found: Found) -> None:
        picture = Image.fromarray(frame.pixels)
        captions = [
            f"{self.classes[label]} {score:.2f}" for label, score in zip(found.labels, found.scores, strict=True)
        ]
        draw_boxes(picture, picture.size, found.boxes_xyxy, found.labels, found.masks, captions)
        if frame.number is None:
            with replacing(self.folder / _named(frame.name, ".jpg")) as draft:
                picture.save(draft, quality=90)
            return
        if frame.number == 0:
            self.close()
            draft = self._open.enter_context(replacing(self.folder / _named(frame.name, ".mp4")))
            self._video = cv2.VideoWriter(
                str(draft), cv2.VideoWriter.fourcc(*"mp4v"), frame.per_second or 25, picture.size
            )
            self._open.callback(self._video.release)
        self._video.write(cv2.cvtColor(np.asarray(picture), cv2.COLOR_RGB2BGR))

    def close(self) -> None:
        self._open.close()


def _named(name: str, suffix: str) -> str:
    """a.png becomes a.png.jpg, so that it cannot replace the picture of a.jpg."""
    return name if name.endswith(suffix) else name + suffix
