"""The table of classifiers."""

from dataclasses import dataclass
from typing import Literal

from fishbench_adapters.errors import ModelError
from fishbench_adapters.models import plain_spelling
from fishbench_adapters.spec import Recipe

# The published method: Adam at a constant rate, with no weight decay or clipping.
_ADAM = Recipe(lr=1e-4, final_lr_share=1.0, weight_decay=0.0, warmup_epochs=0.0, max_gradient_norm=1e9)


@dataclass(frozen=True)
class ClassifierSpec:
    name: str
    architecture: str  # timm's name for it, or "statistics"
    weights: str  # a Hugging Face repository, or "none"
    imgsz: int = 224
    recipe: Recipe = _ADAM
    epochs: int = 1000
    patience: int = 10  # 0: it trains to the end, and needs no validation scenes
    test_share: float = 0.2
    stages: int = 0
    frozen: int = 0  # of the stages
    hidden: tuple[int, ...] = ()
    normalise: bool = True
    # flips: every flip of each image, with the larger classes subsampled once.
    # geometric: a balanced draw each epoch, flipped, turned, shifted and scaled at random.
    augmentation: Literal["none", "flips", "geometric"] = "geometric"
    output_per_variant: bool = False


CLASSIFIERS = (
    ClassifierSpec(
        "colour-statistics",
        "statistics",
        "none",
        imgsz=256,
        recipe=Recipe(lr=0.005, weight_decay=0.0, warmup_epochs=0.0, mixed_precision=False),
        epochs=20,
        patience=0,
        augmentation="none",
        output_per_variant=True,
    ),
    ClassifierSpec(
        "resnet18-modified",
        "resnet18",
        "timm/resnet18.a1_in1k",
        imgsz=512,
        test_share=0.1,
        stages=9,
        frozen=8,
        hidden=(512, 256, 128),
        normalise=False,
        augmentation="flips",
    ),
    ClassifierSpec("resnet18", "resnet18", "timm/resnet18.a1_in1k", imgsz=512, test_share=0.1, stages=9),
    ClassifierSpec("efficientnet-b0", "efficientnet_b0", "timm/efficientnet_b0.ra_in1k", stages=9),
    ClassifierSpec("vit-b16", "vit_base_patch16_224", "google/vit-base-patch16-224", stages=13),
)


def find_classifier(typed: str) -> ClassifierSpec:
    for spec in CLASSIFIERS:
        if plain_spelling(spec.name) == plain_spelling(typed):
            return spec
    raise ModelError(f"Unknown classifier '{typed}'. Choose from: {', '.join(spec.name for spec in CLASSIFIERS)}.")
