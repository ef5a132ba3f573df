"""The table of models, and the plug-ins that add to it."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from functools import cache
from importlib.metadata import entry_points

from fishbench_adapters.errors import ModelError
from fishbench_adapters.spec import ModelSpec, Recipe

_ULTRALYTICS = "https://github.com/ultralytics/assets/releases/download/v8.4.0"
_TORCHVISION = "https://download.pytorch.org/models"
_MMDET = "https://download.openmmlab.com/mmdetection/v3.0/rtmdet"

# torchvision and mmdet end a file's name with the start of its SHA-256. Ultralytics publishes no hash.
_RTMDET_RELEASES = {
    "tiny": ("20220902_112414", "78e30dcc"),
    "s": ("20220905_161602", "387a891e"),
    "m": ("20220719_112220", "229f527c"),
    "l": ("20220719_112030", "5a0be7c4"),
    "x": ("20220715_230555", "cc79b9ae"),
}

BUILT_IN = (
    *(
        ModelSpec(
            name=f"{stem}{size}{task}",
            family=family,
            adapter="fishbench_adapters.yolo:YoloAdapter",
            variant=f"{folder}/{stem}{task}.yaml:{size}",
            imgsz=640,
            weights_url=f"{_ULTRALYTICS}/{stem}{size}{task}.pt",
            masks=bool(task),
            aliases=(f"{other_spelling}{size}{task}",),
        )
        for family, folder, stem, other_spelling in (
            ("YOLOv8", "v8", "yolov8", "yolo8"),
            ("YOLO11", "11", "yolo11", "yolov11"),
        )
        for task in ("", "-seg")
        for size in "nsmlx"
    ),
    *(
        ModelSpec(
            name=f"rtdetr-{size}",
            family="RT-DETR",
            adapter="fishbench_adapters.rtdetr:RtdetrAdapter",
            variant=f"rt-detr/rtdetr-{size}.yaml:{size}",
            imgsz=640,
            recipe=Recipe(lr=0.0002, bias_lr=0.002),
            weights_url=f"{_ULTRALYTICS}/rtdetr-{size}.pt",
            backbone=f"hgnetv2_{width}.ssld_stage2_ft_in1k",
            stretch=True,
            aliases=("rtdetr",) if size == "l" else (),
        )
        for size, width in (("l", "b4"), ("x", "b5"))
    ),
    *(
        ModelSpec(
            name=f"rtmdet-{size}",
            family="RTMDet",
            adapter="fishbench_adapters.rtmdet:RtmdetAdapter",
            variant=f"rtmdet/rtmdet_{size}_8xb32-300e_coco.py",
            imgsz=640,
            weights_url=f"{_MMDET}/rtmdet_{size}_8xb32-300e_coco/rtmdet_{size}_8xb32-300e_coco_{date}-{digest}.pth",
            weights_checksum=f"sha256:{digest}",
            aliases={"l": ("rtmdet",), "tiny": ("rtmdet-t",)}.get(size, ()),
        )
        for size, (date, digest) in _RTMDET_RELEASES.items()
    ),
    ModelSpec(
        name="ssd-mobilenet",
        family="SSDLite",
        adapter="fishbench_adapters.ssd:SsdAdapter",
        variant="mobilenet_v3",
        imgsz=320,
        weights_url=f"{_TORCHVISION}/ssdlite320_mobilenet_v3_large_coco-a79551df.pth",
        weights_checksum="sha256:a79551df",
        backbone="mobilenetv3_large_100.ra_in1k",
        stretch=True,
        aliases=("ssd", "ssdlite", "ssd-mobilenetv3", "mobilenet-ssd"),
    ),
    ModelSpec(
        name="ssd-mobilenetv2",
        family="SSDLite",
        adapter="fishbench_adapters.ssd:SsdAdapter",
        variant="mobilenet_v2",
        imgsz=320,
        backbone="mobilenetv2_100.ra_in1k",
        stretch=True,
    ),
    ModelSpec(
        name="faster-rcnn",
        family="Faster R-CNN",
        adapter="fishbench_adapters.faster_rcnn:FasterRcnnAdapter",
        variant="fasterrcnn_resnet50_fpn_v2",
        imgsz=800,
        recipe=Recipe(lr=0.0002, bias_lr=0.002),
        weights_url=f"{_TORCHVISION}/fasterrcnn_resnet50_fpn_v2_coco-dd69338a.pth",
        weights_checksum="sha256:dd69338a",
        backbone="resnet50.a1_in1k",
        aliases=("frcnn", "faster-rcnn-resnet50"),
    ),
    ModelSpec(
        name="faster-rcnn-mobilenet",
        family="Faster R-CNN",
        adapter="fishbench_adapters.faster_rcnn:FasterRcnnAdapter",
        variant="fasterrcnn_mobilenet_v3_large_fpn",
        imgsz=800,
        recipe=Recipe(lr=0.0005, bias_lr=0.002),
        weights_url=f"{_TORCHVISION}/fasterrcnn_mobilenet_v3_large_fpn-fb6a3cc7.pth",
        weights_checksum="sha256:fb6a3cc7",
        backbone="mobilenetv3_large_100.ra_in1k",
    ),
)


@cache
def all_models() -> tuple[ModelSpec, ...]:
    """The built-in models, and those of every `fishbench.adapters` entry point."""
    models = list(BUILT_IN)
    for plugin in entry_points(group="fishbench.adapters"):
        try:
            added = list(plugin.load())
            taken = _by_spelling(added).keys() & _by_spelling(models).keys()
        except Exception as error:
            raise ModelError(f"The adapter plug-in {plugin.value} is broken ({error!r}). Mend or remove it.") from error
        if taken:
            raise ModelError(f"The adapter plug-in {plugin.value} reuses the name {min(taken)}. Rename its model.")
        models += added
    return tuple(models)


def find_model(typed: str) -> ModelSpec:
    """The model that a name means, whatever its letter case and punctuation."""
    wanted = plain_spelling(typed)
    if spec := _by_spelling(BUILT_IN).get(wanted) or _by_spelling(all_models()).get(wanted):
        return spec
    known = _by_spelling(all_models())
    nearest = get_close_matches(wanted, known, n=1, cutoff=0.5)
    hint = f"Did you mean {known[nearest[0]].name}? " if nearest else ""
    raise ModelError(f"Unknown model '{typed}'. {hint}`bench models` lists them.")


def _by_spelling(models: Iterable[ModelSpec]) -> dict[str, ModelSpec]:
    return {plain_spelling(name): spec for spec in models for name in (spec.name, *spec.aliases)}


def plain_spelling(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())
