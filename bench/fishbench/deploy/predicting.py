"""`bench predict`: a run's detections on new images and videos."""

import json
import shutil
import tempfile
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from fishbench.deploy.drawing import Annotator
from fishbench.deploy.media import Frame, Media, output_folder
from fishbench.deploy.threshold import deployed_threshold, find_detector
from fishbench.runs.folder import Record, RunFolder, table_writer
from fishbench.runs.settings import Place, Settings
from fishbench.runs.worker import checkpoint_predictor
from fishbench.scoring.found import Found
from fishbench.training.hardware import prepare_hardware
from fishbench.training.predictor import Predictor
from fishbench_adapters.adapter import Limits
from fishbench_adapters.models import find_model
from fishbench_datasets.places import replacing


def predict(
    run: Place,
    input: Place,
    *,
    max_fpr: float | None = None,
    threshold: float | None = None,
    annotate: bool = False,
    out: Place | None = None,
    device: str | None = None,
    results: Place = Settings.results,
) -> dict[str, Any]:
    """Detect in an image, a folder or a video. Writes `detections.csv`, `counts.csv` and `coco.json` into `out`."""
    folder, record = find_detector(run, results)
    media, settings = Media(input), record["settings"]
    threshold, how = deployed_threshold(folder, record, max_fpr, threshold)
    spec, (classes, labels) = find_model(settings["model"]), scored_classes(folder, record)
    # Weaker boxes cannot suppress stronger ones, so a floor just under the threshold changes nothing and saves NMS.
    limits = Limits(threshold * 0.999, settings["nms_iou"], settings["max_det"], spec.masks)
    hardware = prepare_hardware(device, mixed_precision=settings["amp"])
    predictor = checkpoint_predictor(folder.checkpoint, spec, settings["imgsz"], hardware, limits)
    target, totals = output_folder(out, folder, media), {"frames": 0, "frames_with_fish": 0, "detections": 0}

    with ExitStack() as stack:
        write_box = stack.enter_context(table_writer(target / "detections.csv", _BOX_COLUMNS))
        by_class = [f"count_{name}" for name in classes]
        write_count = stack.enter_context(table_writer(target / "counts.csv", ["file", "frame", "count", *by_class]))
        coco = stack.enter_context(_coco_file(target / "coco.json", classes))
        annotator = stack.enter_context(closing(Annotator(target / "annotated", classes))) if annotate else None
        for frame, every in _detected(media, predictor, keep_pixels=annotate):
            every = replace(every, labels=labels[every.labels])
            found = every.keeping(np.flatnonzero((every.scores.astype(np.float64) >= threshold) & (every.labels >= 0)))
            place, count = {"file": frame.name, "frame": frame.number}, len(found.scores)
            for box, score, label in zip(found.boxes_xyxy.tolist(), found.scores.tolist(), found.labels, strict=True):
                write_box(place | dict(zip(_BOX_COLUMNS[2:], [classes[label], score, *box], strict=True)))
            counted = np.bincount(found.labels, minlength=len(classes)).tolist()
            write_count(place | {"count": count} | dict(zip(by_class, counted, strict=True)))
            coco.add(frame, found)
            if annotator:
                annotator.add(frame, found)
            for key, step in zip(totals, (1, bool(count), count), strict=True):
                totals[key] += step
    chosen = {"run": folder.path.name, "threshold": threshold, "threshold_is": how}
    return chosen | totals | {"unreadable": media.unreadable, "folder": str(target)}


def _detected(media: Media, predictor: Predictor, *, keep_pixels: bool) -> Iterator[tuple[Frame, Found]]:
    waiting: deque[Frame] = deque()

    def read() -> Iterator[np.ndarray]:
        for frame in media:
            waiting.append(frame if keep_pixels else frame.without_pixels())
            yield frame.pixels

    return ((waiting.popleft(), found) for found in predictor.predict_stream(read()))


_BOX_COLUMNS = ("file", "frame", "class", "score", "left", "top", "right", "bottom")


def scored_classes(folder: RunFolder, record: Record) -> tuple[list[str], np.ndarray]:
    """The run's class names, and the position among them of each class of the network, or -1 if an audit dropped it."""
    own = folder.checkpoint_notes()["classes"]
    labels = np.array(record.get("labels", range(len(own))))
    kept = [int(np.flatnonzero(labels == label)[0]) for label in range(labels.max() + 1)]
    return record["data"].get("classes") or [own[each] if own else str(each) for each in kept], labels


class _Coco:
    def __init__(self, images: IO[str], annotations: IO[str]) -> None:
        self.images, self.annotations = images, annotations
        self.image_count = self.annotation_count = 0

    def add(self, frame: Frame, found: Found) -> None:
        height, width = frame.pixels.shape[:2]
        self.image_count += 1
        image = {"id": self.image_count, "file_name": frame.name, "width": width, "height": height}
        self.images.write("," * (self.image_count > 1) + json.dumps(image | {"frame": frame.number}))
        for row, (left, top, right, bottom) in enumerate(found.boxes_xyxy.tolist()):
            self.annotation_count += 1
            box = [round(each, 2) for each in (left, top, right - left, bottom - top)]
            entry = {
                "id": self.annotation_count,
                "image_id": self.image_count,
                "category_id": int(found.labels[row]) + 1,
            }
            entry |= {"bbox": box, "area": round(box[2] * box[3], 2), "iscrowd": 0, "score": float(found.scores[row])}  # type: ignore[dict-item]
            masks = {"segmentation": found.masks[row]} if found.masks else {}
            self.annotations.write("," * (self.annotation_count > 1) + json.dumps(entry | masks))


@contextmanager
def _coco_file(file: Path, classes: Sequence[str]) -> Iterator[_Coco]:
    """Written as it goes, so that a long video needs no more memory than a short one."""
    categories = json.dumps([{"id": number, "name": name} for number, name in enumerate(classes, 1)])
    with replacing(file) as draft, draft.open("w") as stream, tempfile.TemporaryFile("w+", dir=file.parent) as later:
        stream.write(f'{{"info": {{}}, "categories": {categories}, "images": [')
        yield _Coco(stream, later)
        stream.write('], "annotations": [')
        later.seek(0)
        shutil.copyfileobj(later, stream)
        stream.write("]}\n")
