"""BatchNorm for channels-last maps on which torch's CPU kernel takes several times as long on two cores as on one.

Its threads' sums share cache lines unless the channels fill them. Here a run of pixels is one wide row, which does.
"""

from typing import Any

import torch
from torch import Tensor, nn

_PIXELS_PER_ROW = _FLOATS_PER_CACHE_LINE = 16
_LEAST_PIXELS = 4096  # below this, the added small operations cost more than they save


class CpuBatchNorm2d(nn.BatchNorm2d):
    def forward(self, input: Tensor) -> Tensor:
        pixels, mean, variance = input.numel() // self.num_features, self.running_mean, self.running_var
        if input.dtype != torch.float32 or mean is None or variance is None or not (self.affine and self.momentum):
            return super().forward(input)
        if not self.training and not self.weight.requires_grad and self.bias.requires_grad:
            scale = self.weight * (variance + self.eps).rsqrt()  # autograd then keeps no copy of the input
            return torch.addcmul((self.bias - mean * scale)[:, None, None], input, scale[:, None, None])
        is_slow = self.num_features % _FLOATS_PER_CACHE_LINE and pixels >= _LEAST_PIXELS
        if not (self.training and is_slow and pixels % _PIXELS_PER_ROW == 0):
            return super().forward(input)
        output, batch_mean, batch_variance = _WideRows.apply(input, self.weight, self.bias, self.eps)
        mean.lerp_(batch_mean, self.momentum)
        variance.lerp_(batch_variance * (pixels / (pixels - 1)), self.momentum)
        self.get_buffer("num_batches_tracked").add_(1)
        return output


class _WideRows(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, input: Tensor, weight: Tensor, bias: Tensor, eps: float) -> tuple[Tensor, ...]:
        rows = _as_rows(input)
        means, variances = map(_by_pixel, torch.batch_norm_update_stats(rows, None, None, 0))
        mean = means.mean(0)
        variance = (variances + (means - mean).square()).mean(0)
        inverse_deviation = (variance + eps).rsqrt()
        scale = weight * inverse_deviation
        context.save_for_backward(input, scale, mean, inverse_deviation)
        context.mark_non_differentiable(mean, variance)
        return _affine(input, scale, bias - mean * scale), mean, variance

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        input, scale, mean, inverse_deviation = context.saved_tensors
        gradient, pixels = _as_rows(gradients[0]), input.numel() // len(mean)
        wide_scale, *statistics = (each.repeat(_PIXELS_PER_ROW) for each in (scale, mean, inverse_deviation))
        _, *sums = torch.ops.aten.native_batch_norm_backward(
            gradient, _as_rows(input), wide_scale, None, None, *statistics, True, 0, [False, True, True]
        )
        for_weight, for_bias = (_by_pixel(each).sum(0) for each in sums)
        slope = scale * inverse_deviation * for_weight / -pixels
        for_input = _affine(input, slope, scale * for_bias / -pixels - mean * slope)
        _as_rows(for_input).addcmul_(gradient, wide_scale)
        return for_input, for_weight, for_bias, None


def _as_rows(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).reshape(-1, _PIXELS_PER_ROW * maps.shape[1]).contiguous()


def _by_pixel(row: Tensor) -> Tensor:
    return row.view(_PIXELS_PER_ROW, -1)


def _affine(maps: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    output = torch.empty_like(maps, memory_format=torch.channels_last)
    torch.addcmul(shift.repeat(_PIXELS_PER_ROW), _as_rows(maps), scale.repeat(_PIXELS_PER_ROW), out=_as_rows(output))
    return output


def adapt_normalisation(network: nn.Module) -> None:
    for module in network.modules():
        if type(module) is nn.BatchNorm2d:
            module.__class__ = CpuBatchNorm2d
