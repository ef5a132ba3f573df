"""A model as a row of data."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Recipe:
    """How a model is trained. It is the same at every OOD share."""

    optimizer: Literal["adamw", "sgd"] = "adamw"
    lr: float = 0.001
    bias_lr: float = 0.01  # when only biases train, they must move further
    final_lr_share: float = 0.01
    weight_decay: float = 0.01
    warmup_epochs: float = 3.0
    max_gradient_norm: float = 10.0
    mosaic: float = 1.0  # probability
    scale: float = 0.5  # zoom by 1 ± this
    translate: float = 0.1
    flip: float = 0.5
    hsv: tuple[float, float, float] = (0.015, 0.7, 0.4)
    mixed_precision: bool = True


@dataclass(frozen=True)
class ModelSpec:
    name: str
    family: str
    adapter: str  # "module:Class", imported when the model is first built
    variant: str  # the adapter's own name for it
    imgsz: int
    recipe: Recipe = Recipe()
    weights_url: str | None = None  # the official COCO weights
    weights_checksum: str | None = None  # "algorithm:digest or its start", where the makers publish one
    backbone: str | None = None  # the timm model behind --weights backbone
    stretch: bool = False  # images are squeezed to a square instead of keeping their shape
    masks: bool = False
    aliases: tuple[str, ...] = ()
