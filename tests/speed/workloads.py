"""The benchmark's inputs. The engine was profiled on `tank`, and not on the data of `large`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    model: str
    imgsz: int
    epochs: int
    weights: str = "none"  # or backbone

    def __str__(self):
        return f"`{self.model}`, {self.imgsz} px"


@dataclass(frozen=True)
class Workload:
    data: str
    cases: tuple[Case, ...]  # one for each family
    bias: Case
    sweep: Case
    video_frames: int
    video_size: tuple[int, int]
    dense_images: int
    photographs: int = 2000


WORKLOADS = {
    "small": Workload(
        "tank",
        (
            Case("yolov8n", 128, 8),
            Case("rtmdet-tiny", 128, 4),
            Case("ssd-mobilenet", 160, 4, "backbone"),
            Case("faster-rcnn-mobilenet", 128, 1, "backbone"),
            Case("rtdetr-l", 96, 1),
        ),
        bias=Case("yolov8n", 128, 3),
        sweep=Case("yolov8n", 64, 2),
        video_frames=250,
        video_size=(1280, 720),
        dense_images=200,
    ),
    "large": Workload(
        "reef",
        (
            Case("yolov8l", 160, 1),
            Case("rtmdet-m", 160, 1),
            Case("ssd-mobilenet", 320, 3, "backbone"),
            Case("faster-rcnn-mobilenet", 320, 1, "backbone"),
            Case("rtdetr-l", 160, 1),
        ),
        bias=Case("yolov8l", 160, 1),
        sweep=Case("yolov8n", 96, 10),
        video_frames=400,
        video_size=(1920, 1080),
        dense_images=2000,
        photographs=1000,
    ),
    "gpu": Workload(
        "tank",
        (
            Case("yolov8l", 640, 3),
            Case("rtmdet-l", 640, 3),
            Case("ssd-mobilenet", 320, 3, "backbone"),
            Case("faster-rcnn", 800, 1, "backbone"),
            Case("rtdetr-l", 640, 2),
        ),
        bias=Case("yolov8l", 640, 3),
        sweep=Case("yolov8n", 640, 10),
        video_frames=500,
        video_size=(1920, 1080),
        dense_images=2000,
    ),
}
