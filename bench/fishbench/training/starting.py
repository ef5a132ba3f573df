"""A network ready to train or to be audited: built, loaded, and frozen where the run asks for that."""

from collections.abc import Sequence

import torch
from torch import nn

from fishbench_adapters.adapter import Adapter, adapter_class
from fishbench_adapters.checkpoints import Checkpoint
from fishbench_adapters.errors import ModelError
from fishbench_adapters.spec import ModelSpec
from fishbench_datasets.types import class_name


def classes_of(spec: ModelSpec, checkpoint: Checkpoint) -> list[str | None]:
    """The classes that a checkpoint predicts; None for each where it does not name them."""
    try:
        count = adapter_class(spec).count_classes(checkpoint.state)
    except KeyError as error:
        raise ModelError(
            f"{checkpoint.file}: not a {spec.name} checkpoint; it lacks {error}. Check --model."
        ) from error
    names = [class_name(name) for name in checkpoint.classes or ()]
    is_named = len(names) == count and names != [str(number) for number in range(count)]
    return [*names] if is_named else [None] * count


def from_checkpoint(spec: ModelSpec, checkpoint: Checkpoint, imgsz: int) -> Adapter:
    adapter = adapter_class(spec)(spec, len(classes_of(spec, checkpoint)), imgsz, checkpoint.state)
    adapter.load(checkpoint, with_class_layers=True)
    return adapter


def for_training(
    spec: ModelSpec, classes: Sequence[str], imgsz: int, seed: int, checkpoint: Checkpoint | None
) -> tuple[Adapter, list[str]]:
    """The adapter, and the names of the class layers that had to be created for these classes."""
    known = classes_of(spec, checkpoint) if checkpoint else []
    torch.manual_seed(seed)
    adapter = adapter_class(spec)(spec, len(classes), imgsz, checkpoint.state if checkpoint else None)
    same_classes = len(known) == len(classes) and (len(known) == 1 or known in ([*classes], [None] * len(known)))
    if checkpoint:
        adapter.load(checkpoint, with_class_layers=same_classes)
    return adapter, [] if same_classes else adapter.class_layers()


def freeze_all_but_biases(network: nn.Module, also_trained: Sequence[str]) -> None:
    """Autograd then skips the weights' gradients, and the optimiser and the average skip the weights."""
    layers = tuple(f"{name}." for name in also_trained)
    for name, parameter in network.named_parameters():
        parameter.requires_grad_(parameter.requires_grad and (name.endswith("bias") or name.startswith(layers)))
