"""mmdet, imported with no compiled mmcv."""

import sys
import warnings
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from importlib.resources import files
from importlib.util import find_spec
from types import ModuleType
from typing import Any, NoReturn

from torch import Tensor, nn
from torchvision.ops import nms


class _Operators(ModuleType):
    """Stands in for mmcv's compiled operators. mmdet imports all of them, but RTMDet needs none beyond NMS."""

    @staticmethod
    def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
        return nms(boxes + boxes.new_tensor([0, 0, offset, offset]), scores, iou_threshold)

    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        if name.startswith("__"):
            raise AttributeError(name)

        def unavailable(*arguments: object, **keywords: object) -> NoReturn:
            raise NotImplementedError(f"mmcv's {name} needs the compiled mmcv package")

        return unavailable


with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # deprecations inside these libraries, which no user can act on
    if find_spec("mmcv._ext") is None:
        sys.modules["mmcv._ext"] = _Operators("mmcv._ext")
        sys.modules["mmcv._ext"].__spec__ = ModuleSpec("mmcv._ext", None)
    import mmdet.models  # noqa: F401 - registers the layers that the configs name
    from mmdet.registry import MODELS
    from mmengine import Config, DefaultScope
    from mmengine.structures import InstanceData

__all__ = ["InstanceData", "build_detector"]


def build_detector(config_name: str, classes: int) -> nn.Module:
    """The detector of one of mmdet's bundled configs, for one device and with no download."""
    model: Any = Config.fromfile(str(files("mmdet") / ".mim" / "configs" / config_name)).model
    model.bbox_head.num_classes = classes
    model.backbone.pop("init_cfg", None)
    for part in (model.backbone, model.neck, model.bbox_head):
        part.norm_cfg.type = "BN"
    with DefaultScope.overwrite_default_scope("mmdet"):
        return MODELS.build(model)
