"""The stock side of the benchmark: a script that loops over a library's own trainer and predictor.

Its argument is a JSON file that lists `Job`s. The libraries get every core, mixed precision on a GPU, and batches.
"""

import json
import os
import sys
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import cv2


@dataclass
class Job:
    library: str
    model: str
    variant: str
    imgsz: int
    device: str
    folder: str  # for its outputs
    weights: str | None  # the library's own checkpoint
    predict: dict[str, str]  # folders of images, or videos, by name
    floor: float = 0.001
    data: str | None = None  # to train on first
    epochs: int = 0
    lr: float = 0.0
    batch: int = 16
    cores: int = len(os.sched_getaffinity(0))

    def batches(self, source):
        """Lists of (name, BGR pixels), for the libraries that read no folders or videos themselves."""
        batch = []
        for frame in _frames(Path(source)):
            batch.append(frame)
            if len(batch) == self.batch:
                yield batch
                batch = []
        if batch:
            yield batch


def _frames(source):
    if source.is_dir():
        yield from ((file.name, cv2.imread(str(file))) for file in sorted(source.iterdir()))
    else:
        capture = cv2.VideoCapture(str(source))
        while (pixels := capture.read()[1]) is not None:
            yield source.name, pixels


def main(listing):
    for job in (Job(**each) for each in json.loads(Path(listing).read_text())):
        # Ultralytics would set one thread, and mmengine cannot read its own checkpoints with torch's default.
        os.environ.update(OMP_NUM_THREADS=str(job.cores), TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD="1")
        Path(job.folder).mkdir(parents=True)
        detector = import_module(f"with_{job.library}").Detector(job)
        if job.data:
            detector.train()
        for name, source in job.predict.items():
            with Path(job.folder, f"{name}.jsonl").open("w") as stream:
                for file, boxes, scores in detector.predict(source):
                    print(json.dumps([file, boxes.tolist(), scores.tolist()]), file=stream)


main(sys.argv[1])
