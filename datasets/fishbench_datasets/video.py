"""Frames sampled from a video, kept as images in the cache."""

import hashlib
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from fishbench_datasets.errors import DataError
from fishbench_datasets.limits import MAX_PIXELS
from fishbench_datasets.places import cache_folder, replacing

_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".wmv")
_MIN_FRAMES, _MAX_FRAMES = 300, 3000
_WHOLE_SHARE = 0.95  # some containers only estimate their frame count


def is_video(path: str) -> bool:
    return path.lower().endswith(_SUFFIXES)


@contextmanager
def _opened(video: str) -> Iterator[tuple[Any, int, float]]:
    """The capture, the number of frames that it claims, and their rate."""
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # a damaged file is reported once, by us
    import cv2

    with open(video, "rb") as stream:
        # Given a stream and not a path, a playlist under a video's name cannot make FFmpeg open anything else.
        capture = cv2.VideoCapture(stream, cv2.CAP_FFMPEG, [])
        try:
            if capture.get(cv2.CAP_PROP_FRAME_WIDTH) * capture.get(cv2.CAP_PROP_FRAME_HEIGHT) > MAX_PIXELS:
                raise DataError(f"its frames have more than the limit of {MAX_PIXELS:,} pixels")
            yield capture, max(int(capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0), capture.get(cv2.CAP_PROP_FPS)
            if capture.get(cv2.CAP_PROP_POS_FRAMES) <= 0:
                raise DataError("no frame can be decoded")
        finally:
            capture.release()


def every_frame(video: str) -> Iterator[tuple[np.ndarray, float]]:
    """Each frame in RGB, with the frame rate."""
    import cv2

    try:
        with _opened(video) as (capture, total, per_second):
            decoded = 0
            while (frame := capture.read()[1]) is not None:
                yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB), per_second
                decoded += 1
            if 0 < decoded < _WHOLE_SHARE * total:
                raise DataError(f"it breaks off after {decoded} of its {total} frames")
    except DataError as error:
        raise DataError(f"{video}: {error}. Replace or remove it.") from error


def sampled_frames(video: str) -> list[Path]:
    """One frame a second; more of a short video, to reach 300, and fewer of a long one, to stay near 3,000."""
    import cv2

    with open(video, "rb") as stream:
        folder = cache_folder() / "frames" / hashlib.file_digest(stream, "sha256").hexdigest()[:24]
    with _opened(video) as (capture, total, per_second):
        step = int(
            max(1, min(per_second, total // _MIN_FRAMES if total else per_second), math.ceil(total / _MAX_FRAMES))
        )
        frames, number = [], 0
        while capture.grab():
            if number % step == 0:
                frames.append(folder / f"{number:07}.jpg")
                if not frames[-1].exists():
                    with replacing(frames[-1]) as draft:
                        draft.write_bytes(cv2.imencode(".jpg", capture.retrieve()[1])[1].tobytes())
            number += 1
    return frames
