"""Pascal VOC: one XML file per image."""

import os
from collections.abc import Iterator
from xml.etree import ElementTree

from fishbench_datasets.images import Picture, is_image
from fishbench_datasets.naming import split_of_path
from fishbench_datasets.readers.collector import Collector, Labelled
from fishbench_datasets.readers.locating import PathFinder, pair_files
from fishbench_datasets.readers.split_lists import splits_from_lists

_Annotation = tuple[str, tuple[float, float], list[tuple[str, list[float]]]]  # file, declared size, objects


def read(collector: Collector) -> bool:
    files = [file for file in collector.files if file.lower().endswith(".xml")]
    if not files:
        return False
    # VOC keeps pictures of its masks in SegmentationClass and SegmentationObject.
    images = [file for file in collector.files if is_image(file) and "/segmentation" not in _folder(collector, file)]
    image_of = {file: image for image, file in pair_files(images, files).items()}
    finder = PathFinder(images if len(image_of) < len(files) else ())
    annotations: dict[str, _Annotation] = {}
    for file in files:
        if (root := _parse(collector, file)) is None:
            continue
        # The file's own name comes first: <filename> goes stale when images are renamed.
        written = (root.findtext("filename") or "").strip()
        matches = [image_of[file]] if file in image_of else finder.matches(file[:-4]) or finder.matches(written)
        if not matches:
            collector.note(file, f"its image {written} is missing, left out")
        elif len(matches) > 1 or matches[0] in annotations:
            collector.refuse(file, f"{written} is not one image's name alone. Name this file like its image.")
        else:
            try:
                annotations[matches[0]] = (file, _declared_size(root), list(_objects(root)))
            except ValueError as error:
                collector.refuse(file, f"{error}. Correct or remove it.")
    if not annotations:
        return False

    images = collector.frames_among(images, annotations)
    splits = splits_from_lists(collector, collector.files, images)
    for image, picture in collector.pictures(images).items():
        _add(collector, image, picture, annotations.get(image, ("", (0, 0), [])), splits.get(image))
    return True


def _add(collector: Collector, image: str, picture: Picture, annotation: _Annotation, split: str | None) -> None:
    file, declared, objects = annotation
    name = collector.relative(image)
    if collector.agrees_in_size(file, name, picture, declared):
        labelled = (Labelled(collector.label(spelling), box) for spelling, box in objects)
        collector.add(image, picture, labelled, file=file, split=split or split_of_path(name))


def _folder(collector: Collector, file: str) -> str:
    return "/" + os.path.dirname(collector.relative(file)).lower()


def _parse(collector: Collector, file: str) -> ElementTree.Element | None:
    if (content := collector.content(file)) is None:
        return None
    try:
        root = ElementTree.fromstring(content.lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        line = error.position[0] if isinstance(error, ElementTree.ParseError) else None
        collector.refuse(file, f"is not valid XML ({str(error).partition(':')[0]}). Save it again.", line)
        return None
    if root.tag == "annotations":
        collector.refuse(file, "is CVAT's own format. Export the task as COCO, YOLO or Pascal VOC instead.")
        return None
    if root.tag != "annotation" and root.find("object") is None:
        return None
    return root


def _declared_size(root: ElementTree.Element) -> tuple[float, float]:
    return _number(root, "size/width", default="0"), _number(root, "size/height", default="0")


def _objects(root: ElementTree.Element) -> Iterator[tuple[str, list[float]]]:
    """A fish marked `difficult` is a fish like any other: dropping it would count a true detection as false."""
    for each in root.iter("object"):
        if not (name := (each.findtext("name") or "").strip()):
            raise ValueError("an <object> has no <name>")
        yield name, [_number(each, f"bndbox/{corner}") for corner in ("xmin", "ymin", "xmax", "ymax")]


def _number(element: ElementTree.Element, path: str, default: str = "") -> float:
    text = (element.findtext(path) or "").strip() or default
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise ValueError(f"<{path}> is {text[:40]!r}, not a number") from None
