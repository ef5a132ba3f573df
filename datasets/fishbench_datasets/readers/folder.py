"""A plain folder of images and videos, with no labels."""

from fishbench_datasets.images import is_image
from fishbench_datasets.readers.collector import Collector


def read(collector: Collector) -> bool:
    for path, picture in collector.pictures(filter(is_image, collector.files)).items():
        collector.add(path, picture)
    return bool(collector.samples)
