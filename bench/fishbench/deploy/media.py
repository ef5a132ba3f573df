"""An image, a folder or a video as a stream of frames, in constant memory."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fishbench.console import stderr
from fishbench.errors import UsageError
from fishbench.runs.folder import RunFolder, slug
from fishbench.runs.settings import Place
from fishbench_datasets.errors import DataError
from fishbench_datasets.images import is_image, load_rgb
from fishbench_datasets.listing import list_files, normal_path
from fishbench_datasets.video import every_frame, is_video

_MARKER = ".fishbench"


@dataclass(frozen=True)
class Frame:
    path: str
    name: str  # of its file, relative to the input
    pixels: np.ndarray
    number: int | None = None  # in its video, from 0
    per_second: float = 0.0

    def without_pixels(self) -> "Frame":
        """With its height and width, but no channel."""
        return replace(self, pixels=np.empty((*self.pixels.shape[:2], 0), np.uint8))


class Media:
    def __init__(self, input: Place) -> None:
        self.path = Path(input).expanduser()
        self.root = normal_path(self.path if self.path.is_dir() else self.path.parent)
        self.files = [file for file in list_files(normal_path(self.path)).files if is_image(file) or is_video(file)]
        self.unreadable: list[str] = []
        if not self.files:
            cause = "holds no image or video" if self.path.exists() else "no such file or folder"
            raise DataError(f"{self.path}: {cause}. Give an image, a video or a folder of them.")

    def __iter__(self) -> Iterator[Frame]:
        """What cannot be read is reported and gets no row: it must not pass for one with no fish."""
        unread = 0
        for file in self.files:
            name = os.path.relpath(file, self.root).replace(os.sep, "/")
            number = None
            try:
                if is_video(file):
                    for number, (pixels, per_second) in enumerate(every_frame(file)):
                        yield Frame(file, name, pixels, number, per_second)
                else:
                    yield Frame(file, name, load_rgb(file))
            except DataError as error:
                self.unreadable.append(name)
                unread += number is None
                if unread == len(self.files):
                    raise
                stderr.print(f"Note: {error}")


def output_folder(out: Place | None, run: RunFolder, media: Media) -> Path:
    source = media.path.resolve()
    name = f"{slug(source.name)}-{hashlib.sha256(os.fsencode(source)).hexdigest()[:6]}"  # many are called images
    folder = Path(out).expanduser() if out else run.results / "predictions" / run.path.name / name
    if folder.resolve().is_relative_to(source):
        raise UsageError(f"The output would be written inside {media.path}. Give --out a folder outside it.")
    if source.is_relative_to(folder.resolve()):
        raise UsageError(f"{folder} holds the input. Give --out a new or empty folder.")
    return claimed(folder)


def claimed(folder: Path) -> Path:
    """A folder that is new, empty or ours, so that no file of the user's is replaced."""
    if folder.is_dir() and any(folder.iterdir()) and not (folder / _MARKER).exists():
        raise UsageError(f"{folder} already holds other files. Give --out a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).touch()
    return folder
