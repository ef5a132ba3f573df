"""Ways around the convolutions that oneDNN computes slowly, or whose gradients it gets wrong."""

import torch
from torch import Tensor, nn

from fishbench.training import winograd
from fishbench_adapters.precision import full_precision


class _CpuConv2d(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        if torch.is_autocast_enabled("cpu"):
            return self._in_half_precision(input)
        is_plain = (self.kernel_size, self.stride, self.padding, self.dilation) == ((3, 3), (1, 1), (1, 1), (1, 1))
        if is_plain and self.groups == 1 and not torch.jit.is_tracing() and winograd.is_cheaper(input, self.weight):
            return winograd.Convolution.apply(input, self.weight, self.bias)
        return super().forward(input)

    def _in_half_precision(self, input: Tensor) -> Tensor:
        is_strided = max(self.stride) > 1
        # The weights' gradient reads past the input, and training then diverges at random.
        is_wrong = is_strided and min(input.shape[2:]) == 1
        # These gradients fall to a reference kernel, up to a hundred times slower than in float32.
        is_slow = self.groups > 1 and (is_strided or max(self.kernel_size) > 3)
        if not (is_wrong or is_slow) or not torch.is_grad_enabled():
            return super().forward(input)
        with full_precision(input):
            return super().forward(input.float()).to(input.dtype)


def adapt_convolutions(network: nn.Module) -> None:
    for module in network.modules():
        if type(module) is nn.Conv2d and module.padding_mode == "zeros":
            module.__class__ = _CpuConv2d
