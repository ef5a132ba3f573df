"""Training around the bf16 convolutions whose gradients oneDNN gets wrong or computes slowly."""

import torch
from torch import Tensor, nn

from fishbench_adapters.precision import full_precision


class _GuardedConv2d(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        is_strided = max(self.stride) > 1
        # The weights' gradient reads past the input, and training then diverges at random.
        is_wrong = is_strided and min(input.shape[2:]) == 1
        # These gradients fall to a reference kernel, up to a hundred times slower than in float32.
        is_slow = self.groups > 1 and (is_strided or max(self.kernel_size) > 3)
        if not (is_wrong or is_slow) or not torch.is_grad_enabled():
            return super().forward(input)
        with full_precision(input):
            return super().forward(input.float()).to(input.dtype)


def guard_convolutions(network: nn.Module) -> None:
    for module in network.modules():
        if type(module) is nn.Conv2d:
            module.__class__ = _GuardedConv2d
