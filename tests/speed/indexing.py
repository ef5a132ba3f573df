"""Reading, checking and splitting a large generated dataset, the first time and again.

    python tests/speed/indexing.py [--images 5000 50000] [--format yolo|coco|voc] [--train]

With --train it also trains for an epoch with a small image cache, to show that memory does not follow the data.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
from measuring import measure

SIZE = (640, 360)
BOXES_PER_IMAGE = 10
FRAMES_PER_CLIP = 250


def generate(folder, count, format):
    rng = np.random.default_rng(0)
    (folder / "images").mkdir(parents=True)
    (folder / "labels").mkdir()
    coco = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "fish"}]}
    grain = rng.integers(0, 12, (*SIZE[::-1], 3), np.uint8)
    for index in range(count):
        stem = f"clip{index // FRAMES_PER_CLIP}_f{index % FRAMES_PER_CLIP:05}"
        pixels = cv2.resize(rng.integers(0, 240, (9, 16, 3), np.uint8), SIZE) + grain
        cv2.imwrite(str(folder / "images" / f"{stem}.jpg"), pixels, [cv2.IMWRITE_JPEG_QUALITY, 85])
        boxes = rng.uniform((0, 0, 20, 20), (560, 280, 80, 80), (BOXES_PER_IMAGE, 4)).round(2).tolist()
        if format == "coco":
            coco["images"].append({"id": index, "file_name": f"{stem}.jpg", "width": SIZE[0], "height": SIZE[1]})
            coco["annotations"] += [{"image_id": index, "category_id": 1, "bbox": box, "iscrowd": 0} for box in boxes]
        elif format == "voc":
            corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{:.2f}</xmax><ymax>{:.2f}</ymax>"
            rows = (
                f"<object><name>fish</name><bndbox>{corners.format(x, y, x + w, y + h)}</bndbox></object>"
                for x, y, w, h in boxes
            )
            (folder / "labels" / f"{stem}.xml").write_text(f"<annotation>{''.join(rows)}</annotation>")
        else:
            rows = (
                f"0 {(x + w / 2) / 640:.6f} {(y + h / 2) / 360:.6f} {w / 640:.6f} {h / 360:.6f}\n"
                for x, y, w, h in boxes
            )
            (folder / "labels" / f"{stem}.txt").write_text("".join(rows))
    if format == "coco":
        (folder / "labels.json").write_text(json.dumps(coco))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[5000, 50_000])
    parser.add_argument("--format", choices=("yolo", "coco", "voc"), default="yolo")
    parser.add_argument("--train", action="store_true")
    options = parser.parse_args()
    for count in options.images:
        with tempfile.TemporaryDirectory() as scratch:
            scratch = Path(scratch)
            os.environ["BENCH_CACHE"] = str(scratch / "cache")
            generate(scratch / "data", count, options.format)
            os.sync()
            check = [sys.executable, "-m", "fishbench", "data", "check", scratch / "data", "--results", scratch / "out"]
            commands = {"first check": check, "second check": check}
            if options.train:
                script = (
                    "import sys, fishbench; fishbench.run('yolov8n', data=sys.argv[1], results=sys.argv[2], "
                    "weights='none', ood_test=[], epochs=1, imgsz=96, batch=64, cache_gb=0.02)"
                )
                commands["training"] = [sys.executable, "-c", script, scratch / "data", scratch / "out"]
            for name, command in commands.items():
                measured = measure(command, scratch / "log")
                print(
                    f"{count:6} images, {name:12} {measured.seconds:6.1f} s {measured.peak_mb:5.0f} MB",
                    flush=True,
                )


if __name__ == "__main__":
    main()
