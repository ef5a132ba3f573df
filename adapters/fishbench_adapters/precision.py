"""Keeping box arithmetic in float32. Half precision misplaces boxes by pixels, and can turn a loss into NaN."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn


def full_precision(tensor: Tensor) -> torch.autocast:
    return torch.autocast(tensor.device.type, enabled=False)


def in_float32(value: Any) -> Any:
    """A network's outputs, however nested, with every floating-point tensor in float32."""
    if isinstance(value, dict):
        return {name: in_float32(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(in_float32, value))
    return value.float() if isinstance(value, Tensor) and value.is_floating_point() else value


@contextmanager
def autocast_only_in(images: Tensor, *modules: nn.Module) -> Iterator[None]:
    """For libraries whose forward pass mixes layers with box arithmetic: leave autocast on only inside `modules`."""
    kind = images.device.type
    was_enabled = torch.is_autocast_enabled(kind)

    def leave(module: nn.Module, inputs: object, outputs: object) -> Any:
        torch.set_autocast_enabled(kind, False)
        return in_float32(outputs)

    with ExitStack() as stack:
        stack.enter_context(full_precision(images))
        for module in modules:
            stack.enter_context(
                module.register_forward_pre_hook(lambda *_: torch.set_autocast_enabled(kind, was_enabled))
            )
            stack.enter_context(module.register_forward_hook(leave))
        yield


def require_finite(*outputs: Tensor) -> None:
    """NaN passes no threshold, so a diverged network would otherwise look free of false positives."""
    if any(output.isnan().any() for output in outputs):
        raise FloatingPointError("the network's outputs are not finite")
