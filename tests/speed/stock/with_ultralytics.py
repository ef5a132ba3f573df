"""Ultralytics' trainer, with its default recipe and its RAM cache, and its predictor."""

import os
from pathlib import Path

import torch


class Detector:
    def __init__(self, job):
        os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_CONFIG_DIR=job.folder)
        from ultralytics import RTDETR, YOLO

        self.job = job
        self.model = (RTDETR if job.model.startswith("rtdetr") else YOLO)(job.weights or f"{job.model}.yaml")
        for event in ("on_train_start", "on_predict_start"):  # on a CPU it leaves one core idle
            self.model.add_callback(event, lambda _: torch.set_num_threads(job.cores))
        self.options = {"imgsz": job.imgsz, "device": job.device, "batch": job.batch, "project": job.folder}

    def train(self):
        job = self.job
        options = {"epochs": job.epochs, "pretrained": bool(job.weights), "cache": "ram", "plots": False}
        options["close_mosaic"] = min(10, job.epochs // 3)  # or a short run would have no mosaic at all
        self.model.train(data=f"{job.data}/data.yaml", **options, **self.options)

    def predict(self, source):
        options = self.options | ({} if self.job.device == "cpu" else {"half": True})
        for result in self.model.predict(source, conf=self.job.floor, stream=True, verbose=False, **options):
            yield Path(result.path).name, result.boxes.xyxy, result.boxes.conf
