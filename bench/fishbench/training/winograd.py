"""3x3 convolutions by Winograd's F(4x4, 3x3), with a quarter of the multiplications.

cuDNN does this by itself on a GPU. oneDNN does not, and a float32 CPU step is bound by exactly those multiplications.
The matrices are those of Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (CVPR 2016).
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_TILE, _WINDOW = 4, 6
_FROM_WINDOW = torch.tensor(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1.0],
    ]
)
_FROM_KERNEL = torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_TO_TILE = torch.tensor([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1.0]])

_TILES_PER_PART = 256  # enough to repay reading the kernels, and few enough to stay in the cache
# What the transforms take, in the time of one multiplication: per channel of a tile, and per pair of channels.
_TILE_COST, _KERNEL_COST = 2000, 1500


def is_cheaper(input: Tensor, weight: Tensor) -> bool:
    """It is not for narrow layers or tiny maps, where the transforms outweigh what they save."""
    outputs, inputs = weight.shape[:2]
    per_tile = _WINDOW**2 * inputs * outputs + _TILE_COST * (inputs + outputs)
    cost = len(input) * math.prod(_grid(input)) * per_tile + _KERNEL_COST * inputs * outputs
    return cost < input.numel() * 9 * outputs


class Convolution(torch.autograd.Function):
    """`conv2d(input, weight, bias, padding=1)`. It keeps no more for the backward pass than that does."""

    @staticmethod
    def forward(context: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(input if weight.requires_grad else None, weight)
        kernels, output = _kernels(weight).mT, _empty_map(input, len(weight))
        for part in _parts(input):
            products = torch.bmm(_windows(input[part]), kernels)
            if bias is not None:
                products[_WINDOW + 1] += bias  # the one product that every pixel of a tile takes once
            _write_tiles(products, output[part])
        return output

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        """The input's gradient is the convolution with mirrored kernels, and the weights' reuses its windows."""
        (gradient,), (input, weight) = gradients, context.saved_tensors
        wants_input, wants_weight, wants_bias = context.needs_input_grad
        for_input = _empty_map(gradient, weight.shape[1]) if wants_input else None
        kernels = _kernels(weight, mirrored=True)
        for_kernels = torch.zeros_like(kernels) if wants_weight else None
        for part in _parts(gradient):
            windows = _windows(gradient[part])
            if for_input is not None:
                _write_tiles(torch.bmm(windows, kernels), for_input[part])
            if for_kernels is not None:
                for_kernels.baddbmm_(windows.mT, _transformed(_TO_TILE.T, _patches(input[part], border=0)))
        for_weight = None
        if for_kernels is not None:
            for_weight = _transformed(_FROM_KERNEL.flip(1).T, for_kernels).unflatten(0, (3, 3)).permute(2, 3, 0, 1)
        return for_input, for_weight, gradient.sum((0, 2, 3)) if wants_bias else None


def _grid(images: Tensor) -> tuple[int, int]:
    return math.ceil(images.shape[2] / _TILE), math.ceil(images.shape[3] / _TILE)


def _parts(images: Tensor) -> list[slice]:
    step = math.ceil(_TILES_PER_PART / math.prod(_grid(images)))
    return [slice(start, start + step) for start in range(0, len(images), step)]


def _empty_map(like: Tensor, channels: int) -> Tensor:
    return torch.empty(len(like), channels, *like.shape[2:], dtype=like.dtype, memory_format=torch.channels_last)


def _transformed(matrix: Tensor, squares: Tensor) -> Tensor:
    """`matrix @ square @ matrix.T` for the flattened squares along the first of three axes."""
    rows, side = matrix.shape
    half = (matrix @ squares.reshape(side, -1)).view(rows, side, -1)
    return torch.bmm(matrix.expand(rows, -1, -1), half).view(rows**2, *squares.shape[1:])


def _kernels(weight: Tensor, *, mirrored: bool = False) -> Tensor:
    return _transformed(_FROM_KERNEL.flip(1) if mirrored else _FROM_KERNEL, weight.permute(2, 3, 0, 1).flatten(0, 1))


def _patches(images: Tensor, border: int) -> Tensor:
    """Each tile with its border, as (pixel, tile, channel)."""
    pixels, side = images.permute(0, 2, 3, 1), _TILE + 2 * border
    below, right = (-length % _TILE + border for length in images.shape[2:])
    if below or right:
        pixels = functional.pad(pixels, (0, 0, border, right, border, below))
    patches = pixels.unfold(1, side, _TILE).unfold(2, side, _TILE).permute(4, 5, 0, 1, 2, 3)
    return patches.reshape(side**2, -1, images.shape[1])


def _windows(images: Tensor) -> Tensor:
    return _transformed(_FROM_WINDOW, _patches(images, border=1))


def _write_tiles(products: Tensor, output: Tensor) -> None:
    count, channels, height, width = output.shape
    tiles = _transformed(_TO_TILE, products).view(_TILE, _TILE, count, *_grid(output), channels)
    tiles, pixels = tiles.permute(2, 3, 0, 4, 1, 5), output.permute(0, 2, 3, 1)
    if height % _TILE or width % _TILE:
        pixels.copy_(tiles.flatten(3, 4).flatten(1, 2)[:, :height, :width])
    else:
        pixels.view(tiles.shape).copy_(tiles)
