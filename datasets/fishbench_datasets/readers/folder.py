"""A plain folder of images and videos, with no labels."""

from dataclasses import replace

from fishbench_datasets.errors import DataError
from fishbench_datasets.images import is_image
from fishbench_datasets.listing import normal_path
from fishbench_datasets.naming import stem_of
from fishbench_datasets.readers.collector import Collector
from fishbench_datasets.video import is_video, sampled_frames


def read(collector: Collector) -> bool:
    for path, picture in collector.pictures(filter(is_image, collector.files)).items():
        collector.add(path, picture)
    for video in filter(is_video, collector.files):
        try:
            frames = sampled_frames(video)
        except (DataError, FileNotFoundError, PermissionError) as error:
            collector.note(video, f"unreadable video, left out ({error})")
            continue
        collector.watch(normal_path(frames[0].parent))
        for path, picture in collector.pictures(map(normal_path, frames)).items():
            collector.add(path, picture, name=f"{collector.relative(video)}/{stem_of(path)}.jpg")
            collector.samples[-1] = replace(collector.samples[-1], block=frames[0].parent.name)
    return bool(collector.samples)
