"""Rebuilding a YOLO export that holds augmented copies and scatters neighbouring frames over its splits."""

from collections.abc import Mapping
from pathlib import Path

from fishbench_datasets.origins import Origin, origins_of
from fishbench_datasets.splits import split_by_time
from fishbench_datasets.types import SPLITS


def recut_by_time(export: Path, videos: Mapping[str, str], folder: Path) -> None:
    """Move one copy of each frame into `folder`, as <video>_<frame>, split by blocks of time."""
    frames: dict[Origin, Path] = {}
    images = sorted(export.glob("*/images/*/*.jpg"))
    for image, (clip, frame) in zip(images, origins_of([image.name for image in images]), strict=True):
        frames.setdefault(Origin(videos[clip], frame), image)
    for ((video, frame), image), split in zip(frames.items(), split_by_time(list(frames)), strict=True):
        labels = image.parents[2] / "labels" / image.parent.name / f"{image.stem}.txt"
        for kind, file in (("images", image), ("labels", labels)) if split else ():
            target = folder / f"{kind}/{split}/{video}_{frame:04}{file.suffix}"
            target.parent.mkdir(parents=True, exist_ok=True)
            file.rename(target)
    (folder / "data.yaml").write_text("".join(f"{split}: images/{split}\n" for split in SPLITS) + "names: [fish]\n")
