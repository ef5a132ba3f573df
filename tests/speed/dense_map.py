"""One side of the benchmark's mAP line. It prints the mAP, and the seconds from loaded boxes to that."""

import json
import sys
import time
from contextlib import redirect_stdout
from functools import partial

import numpy as np


def with_pycocotools(truth_file, rows, *, trimmed=False):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    truth = COCO(truth_file)
    started = time.perf_counter()
    evaluator = COCOeval(truth, truth.loadRes(rows), "bbox")
    if trimmed:  # to the one size range and the one cap that fishbench computes
        evaluator.params.areaRng, evaluator.params.maxDets = [[0, 1e10]], [300]
    evaluator.evaluate()
    evaluator.accumulate()
    return evaluator.eval["precision"][..., 0, -1].mean(), time.perf_counter() - started


def with_fishbench(truth_file, rows):
    from fishbench.scoring.found import Found
    from fishbench.scoring.matching import evaluate
    from fishbench_datasets.types import Sample

    def by_image(entries):
        boxes = np.array([each["bbox"] for each in entries]).reshape(count, -1, 4)
        return np.dstack([boxes[..., :2], boxes[..., :2] + boxes[..., 2:]])

    with open(truth_file) as stream:
        truth = json.load(stream)
    count = len(truth["images"])
    samples = [
        Sample("", "", 1000, 1000, boxes_xyxy=boxes, labels=np.zeros(len(boxes), int), crowd=np.zeros(len(boxes), bool))
        for boxes in by_image(truth["annotations"])
    ]
    scores = np.array([each["score"] for each in rows]).reshape(count, -1)
    found = [Found(boxes, each, np.zeros(len(each), int)) for boxes, each in zip(by_image(rows), scores, strict=True)]
    started = time.perf_counter()
    return evaluate(samples, found, 300).map, time.perf_counter() - started


if __name__ == "__main__":
    side, folder = sys.argv[1:]
    sides = {"default": with_pycocotools, "trimmed": partial(with_pycocotools, trimmed=True), "ours": with_fishbench}
    with open(f"{folder}/found.json") as stream, redirect_stdout(sys.stderr):
        score, seconds = sides[side](f"{folder}/truth.json", json.load(stream))
    print(json.dumps({"map": score, "seconds": seconds}))
