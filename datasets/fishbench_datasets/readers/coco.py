"""COCO: one JSON file, or one per split, with boxes, polygons or run-length masks."""

import json
import os
import re
from collections.abc import Sequence
from typing import Any

from fishbench_datasets.images import Picture, is_image
from fishbench_datasets.limits import MAX_ANNOTATION_BYTES, MAX_PIXELS
from fishbench_datasets.masks import checked_outline, outline_box_xyxy
from fishbench_datasets.naming import split_of_path, split_of_word, stem_of
from fishbench_datasets.readers.collector import Collector, Labelled
from fishbench_datasets.readers.locating import PathFinder
from fishbench_datasets.types import SPLITS, Outline, Sample, class_name

MALFORMED = (KeyError, TypeError, ValueError, AttributeError, OverflowError)
_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_")


def id_text(value: object) -> str:
    """7, 7.0 and "7" are one id."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def box_of(annotation: dict[str, Any], outline: Outline | None) -> Sequence[float]:
    """The corners of an annotation's bbox or, where it has none, of its outline."""
    bbox = annotation.get("bbox")
    if not bbox:
        if outline is None:
            raise ValueError("it has neither a bbox nor a segmentation")
        return outline_box_xyxy(outline)
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise ValueError("its bbox is not [x, y, width, height]")
    x, y, width, height = map(float, bbox)
    return x, y, x + width, y + height


def describe(error: Exception) -> str:
    return f"it has no {error}" if isinstance(error, KeyError) else str(error)


def read(collector: Collector) -> bool:
    files = [file for file in collector.files if file.lower().endswith(".json")]
    if collector.is_folder:
        files = [file for file in files if not os.path.basename(file).startswith(_OTHER_TASKS)]
    found = False
    for file in files:
        content = collector.content(file, MAX_ANNOTATION_BYTES)
        if content is not None and collector.is_folder and b'"images"' not in content:
            continue
        try:
            document = json.loads(content or b"")
            del content
            if isinstance(document, dict) and "images" in document and {"annotations", "categories"} & set(document):
                found = True
                _read_document(collector, file, document)
        except json.JSONDecodeError as error:
            collector.refuse(file, f"is not valid JSON ({error.msg}). Export it again.", error.lineno)
        except (*MALFORMED, RecursionError) as error:
            collector.refuse(file, f"is not a COCO annotation file: {describe(error)}. Export it again.")
    _merge_repeats(collector, files)
    listed = {sample.path for sample in collector.samples} | {problem.file for problem in collector.problems}
    if found and (unlisted := [file for file in collector.files if is_image(file) and file not in listed]):
        collector.note(unlisted[0], f"in no annotation file, left out with {len(unlisted) - 1} more such images")
    return found


def _merge_repeats(collector: Collector, files: list[str]) -> None:
    """One image in several files, as when all.json lies beside the splits, counts once, in its most held-out split."""
    merged: dict[object, Sample] = {}
    for sample in sorted(collector.samples, key=lambda sample: (None, *SPLITS).index(sample.split)):
        other = merged.get(sample.path, sample)
        if other is not sample and _boxes(other) != _boxes(sample):
            names = " and ".join(map(collector.relative, files[:4]))
            collector.refuse(collector.root, f"{names} label {sample.name} differently. Give one file as --data.")
        merged[sample.path or sample] = sample
    kept = set(merged.values())
    collector.samples[:] = [sample for sample in collector.samples if sample in kept]


def _boxes(sample: Sample) -> list[tuple[int, list[float]]]:
    return sorted(zip(sample.labels.tolist(), sample.boxes_xyxy.tolist(), strict=True))


def _read_document(collector: Collector, file: str, document: dict[str, Any]) -> None:
    images = {id_text(image["id"]): image for image in document["images"]}
    if len(images) < len(document["images"]):
        raise ValueError("two images have the same id, so their boxes cannot be told apart")
    by_image: dict[str, list[dict[str, Any]]] = {image_id: [] for image_id in images}
    for annotation in document["annotations"]:
        if (image_id := id_text(annotation["image_id"])) not in by_image:
            raise ValueError(f"an annotation is on image {image_id}, which it does not list")
        by_image[image_id].append(annotation)
    labels = _labels(collector, document)
    split = _split_of_file(collector, file)
    paths = _locate(collector, file, split, images)
    pictures = collector.pictures(paths.values())

    # pycocotools breaks ties between scores by image id.
    for image_id in sorted(images, key=lambda text: (len(text), text)):
        image, path = images[image_id], paths.get(image_id, "")
        name = collector.relative(path) or str(image.get("file_name", image_id)).replace("\\", "/")
        declared = (float(image.get("width") or 0), float(image.get("height") or 0))
        if not paths:
            if not 0 <= declared[0] * declared[1] <= MAX_PIXELS:
                raise ValueError(f"{name} is over the limit of {MAX_PIXELS:,} pixels")
            picture = Picture(int(declared[0]) or MAX_PIXELS, int(declared[1]) or MAX_PIXELS, "", 0, False)
        elif path in pictures and collector.agrees_in_size(file, name, pictures[path], declared):
            picture = pictures[path]
        else:
            continue
        objects = []
        for annotation in by_image[image_id]:
            try:
                objects.append(_object(annotation, labels, picture))
            except MALFORMED as error:
                which = f"annotation {annotation.get('id', '')} on {name}"
                collector.refuse(file, f"{which}: {describe(error)}. Correct or remove it.")
        collector.add(
            path, picture, objects, file=file, split=split or split_of_path(name), name=name, image_id=image_id
        )


def _object(annotation: dict[str, Any], labels: dict[str, int], picture: Picture) -> Labelled:
    if (category := id_text(annotation["category_id"])) not in labels:
        raise ValueError(f"its category {category} is not among the file's categories")
    outline = checked_outline(annotation.get("segmentation"), picture.width, picture.height)
    crowd = str(annotation.get("iscrowd")).lower() in ("1", "1.0", "true")
    return Labelled(labels[category], box_of(annotation, outline), outline, crowd)


def _labels(collector: Collector, document: dict[str, Any]) -> dict[str, int]:
    used = {id_text(annotation["category_id"]) for annotation in document["annotations"]}
    parents = {
        each.get("supercategory") for each in document["categories"] if each.get("supercategory") != each["name"]
    }
    labels = {}
    for category in document["categories"]:
        category_id, name = id_text(category["id"]), class_name(category["name"])
        if category_id in labels:
            raise ValueError(f"two categories have the id {category_id}")
        is_heading = category["name"] in parents or (category_id == "0" and category.get("supercategory") == "none")
        if category_id in used or not is_heading:
            labels[category_id] = collector.label(name)
            # An id that means different classes in different files names no class.
            if collector.category_ids.setdefault(category_id, name) != name:
                collector.category_ids[category_id] = ""
    return labels


def _split_of_file(collector: Collector, file: str) -> str | None:
    if not collector.is_folder:
        return None
    words = map(split_of_word, re.split(r"[-_. ]", stem_of(file)))
    return next(filter(None, words), None) or split_of_path(collector.relative(file))


def _locate(collector: Collector, file: str, split: str | None, images: dict[str, dict[str, Any]]) -> dict[str, str]:
    """The file of each image. Empty when the annotations came with no images at all."""
    folder = os.path.dirname(file)
    finder = PathFinder(filter(is_image, collector.files))
    above = os.path.dirname(folder)
    subset = stem_of(file).removeprefix("instances_")
    places = [folder, f"{folder}/images", f"{folder}/data", f"{above}/{subset}", f"{above}/images/{subset}"]
    places += [f"{above}/images", above] if os.path.basename(folder).lower() == "annotations" else []
    places = [place for place in places if os.path.isdir(place)]
    keeps_own_images = any(is_image(path) and path.startswith(folder + "/") for path in collector.files)
    paths, missing = {}, []
    for image_id, image in images.items():
        written = str(image.get("file_name", image_id)).replace("\\", "/")
        if collector.is_folder:
            matches = finder.matches(written)
            if keeps_own_images:
                matches = [path for path in matches if path.startswith(folder + "/")]
            if len(matches) > 1:
                inside = [path for path in matches if f"/{subset}/" in "/" + collector.relative(path)] or matches
                matches = [path for path in inside if split_of_path(collector.relative(path)) == split] or inside
        else:
            tried = (f"{place}/{name}" for place in places for name in (written, os.path.basename(written)))
            matches = next(filter(None, (collector.watch(path) for path in tried if is_image(path))), [])
        if len(matches) == 1:
            paths[image_id] = matches[0]
        elif matches:
            collector.refuse(file, f"{written} could be any of {len(matches)} images. Give its folder in file_name.")
        else:
            missing.append(written)
    if len(set(paths.values())) < len(paths):
        raise ValueError("two of its images lead to one image file")
    for written in missing if paths else ():
        collector.note(file, f"{written} is listed but missing, left out")
    return paths
