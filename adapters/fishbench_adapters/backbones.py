"""ImageNet weights from timm, moved into another library's copy of the same network."""

import torch
from torch import nn

from fishbench_adapters.errors import ModelError

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def timm_model(name: str) -> nn.Module:
    import timm  # a second's import that only --weights backbone needs

    try:
        return timm.create_model(name, pretrained=True).eval()
    except Exception as error:  # the hub client has no common base for its failures
        raise ModelError(f"Cannot download {name} from Hugging Face ({type(error).__name__}).") from error


@torch.no_grad()
def copy_layers(donor: nn.Module, receiver: nn.Module) -> None:
    """Copy layer by layer: the libraries name them differently but register them in one order."""
    ours, theirs = _layers(receiver), _layers(donor)
    for layer, source in zip(ours, theirs[: len(ours)], strict=True):
        layer.load_state_dict(source.state_dict())
        if isinstance(layer, nn.BatchNorm2d) and isinstance(source, nn.BatchNorm2d) and layer.running_var is not None:
            layer.running_var += source.eps - layer.eps


@torch.no_grad()
def adapt_stem(receiver: nn.Module, mean: list[float], std: list[float]) -> None:
    """Let an ImageNet-trained first layer take input that is normalised by `mean` and `std` instead."""
    conv, norm = _layers(receiver)[:2]
    ours, theirs = torch.tensor([mean, std]), torch.tensor([IMAGENET_MEAN, IMAGENET_STD])
    norm.get_buffer("running_mean").sub_(conv.weight.sum((2, 3)) @ ((ours[0] - theirs[0]) / theirs[1]))
    conv.weight.mul_((ours[1] / theirs[1])[:, None, None])


def _layers(network: nn.Module) -> list[nn.Conv2d | nn.BatchNorm2d]:
    return [module for module in network.modules() if isinstance(module, nn.Conv2d | nn.BatchNorm2d)]
