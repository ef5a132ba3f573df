"""What both sides of the benchmark are given, and the one scorer that both go through. None of it is timed."""

import json
import shutil
from pathlib import Path
from statistics import mean

import cv2
import numpy as np

import fishbench
from fishbench.runs.inputs import gather_inputs
from fishbench.runs.settings import Settings
from fishbench.scoring.protocol import DEFAULT_THRESHOLD, NAMED_SOURCES
from fishbench_adapters.models import find_model
from fishbench_datasets.locating import locate
from fishbench_datasets.ood import read_source


def _inputs(data, ood=0.0):
    return gather_inputs(Settings(model="yolov8n", data=data, ood=ood), masks=False, training=True)


def _copy(samples, folder):
    folder.mkdir(parents=True)
    for sample in samples:
        shutil.copyfile(sample.path, folder / Path(sample.path).name)


def lay_out(data, ood, folder):
    """The same splits in YOLO and COCO form, and each OOD test part. They are copies: ultralytics writes into them."""
    inputs = _inputs(data, ood)
    for split in ("train", "val", "test"):
        samples = inputs.split(split) + (inputs.ood_train() if split == "train" else [])
        _copy(samples, folder / "images" / split)
        (labels := folder / "labels" / split).mkdir(parents=True)
        images, boxes = [], []
        for number, sample in enumerate(samples, 1):
            file, size = Path(sample.path), (sample.width, sample.height)
            corners, sides = sample.boxes_xyxy[:, :2], sample.boxes_xyxy[:, 2:] - sample.boxes_xyxy[:, :2]
            rows = np.hstack([(corners + sides / 2) / size, sides / size])
            (labels / f"{file.stem}.txt").write_text("".join(f"0 {' '.join(map(str, row))}\n" for row in rows))
            images.append({"id": number, "file_name": file.name, "width": size[0], "height": size[1]})
            boxes += [(number, box) for box in np.hstack([corners, sides]).tolist()]
        (folder / f"{split}.json").write_text(json.dumps(_coco(images, boxes)))
    (folder / "data.yaml").write_text("train: images/train\nval: images/val\nnames: [fish]\n")
    for source in inputs.tested:
        _copy(source.part("test"), folder / "images" / source.name)


def _coco(images, boxes):
    annotations = [
        {"id": number, "image_id": image, "category_id": 1, "bbox": box, "area": box[2] * box[3], "iscrowd": 0}
        for number, (image, box) in enumerate(boxes, 1)
    ]
    return {"info": {}, "images": images, "annotations": annotations, "categories": [{"id": 1, "name": "fish"}]}


def photographs(count, folder):
    samples = [sample for name in NAMED_SOURCES for sample in read_source(locate(name)).samples]
    _copy(sorted(samples, key=lambda sample: sample.digest)[:count], folder)


def video(data, frames, size, file):
    pictures = [cv2.resize(cv2.imread(sample.path), size) for sample in _inputs(data).split("test")[:50]]
    writer = cv2.VideoWriter(str(file), cv2.VideoWriter_fourcc(*"mp4v"), 25, size)
    for number in range(frames):
        writer.write(np.roll(pictures[number // 10 % len(pictures)], 2 * (number % 10), axis=1))
    writer.release()


def dense_schools(count, folder):
    """30 fish and 90 detections an image."""
    rng = np.random.default_rng(0)
    truth = np.dstack([rng.uniform(0, 560, (count, 30, 2)), rng.uniform(20, 80, (count, 30, 2))])
    found = np.abs(truth.repeat(3, 1) + rng.normal(0, 5, (count, 90, 4))).clip(1).round(2)
    images = [{"id": at, "file_name": f"{at}.jpg", "width": 1000, "height": 1000} for at in range(1, count + 1)]
    boxes = [(at, box) for at, each in enumerate(truth.round(2).tolist(), 1) for box in each]
    rows = [
        {"image_id": at, "category_id": 1, "bbox": box, "score": round(rng.random(), 6)}
        for at, each in enumerate(found.tolist(), 1)
        for box in each
    ]
    folder.mkdir()
    (folder / "truth.json").write_text(json.dumps(_coco(images, boxes)))
    (folder / "found.json").write_text(json.dumps(rows))


def native_checkpoint(model, imgsz, run, folder):
    """Of a run or, with none, of a new detector on its ImageNet backbone."""
    from fishbench.training.starting import for_training
    from fishbench_adapters.backbones import timm_model
    from fishbench_adapters.checkpoints import read_checkpoint

    spec = find_model(model)
    adapter, _ = for_training(spec, ["fish"], imgsz, 0, run and read_checkpoint(run / "model.safetensors"))
    if not run:
        adapter.load_backbone(timm_model(spec.backbone))
    folder.mkdir()
    adapter.save_native(folder, ["fish"])


def _lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def stock_scores(folder, data, sources):
    rows = [
        {"file_name": name, "bbox": [left, top, right - left, bottom - top], "score": score, "category_id": 1}
        for name, boxes, scores in _lines(folder / "test.jsonl")
        for (left, top, right, bottom), score in zip(boxes, scores, strict=True)
    ]
    (folder / "test.json").write_text(json.dumps(rows))
    rates = {
        f"fpr_{name}": mean(
            max(scores, default=0) >= DEFAULT_THRESHOLD for *_, scores in _lines(folder / f"{name}.jsonl")
        )
        for name in sources
    }
    return fishbench.score(data, folder / "test.json", split="test") | rates


def stock_count(file):
    return sum(len(scores) for *_, scores in _lines(file))
