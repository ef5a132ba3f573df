"""Bilinear sampling on the CPU as weighted sums of a table's rows, which torch computes several times as fast."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_NUMBERS_PER_PART = 2**18  # few enough to stay in the cache


def can_look_up(tensor: Tensor) -> bool:
    """A GPU and an exported graph keep the libraries' own sampling."""
    return tensor.device.type == "cpu" and not torch.jit.is_tracing()


class WeightedRows(torch.autograd.Function):
    """`(table[rows] * weights[..., None]).sum(1)`. embedding_bag's own gradients take ten times as long as it does."""

    @staticmethod
    def forward(context: Any, table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
        context.save_for_backward(table, rows, weights)
        return functional.embedding_bag(rows, table.detach(), per_sample_weights=weights.detach(), mode="sum")

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        gradient, (table, rows, weights) = gradients[0].contiguous(), context.saved_tensors
        wants_table, _, wants_weights = context.needs_input_grad
        for_table = for_weights = None
        if wants_table:  # the same lookup the other way: each row sums the gradients of the outputs that used it
            used, order = rows.flatten().sort(stable=True)
            starts = torch.searchsorted(used, torch.arange(len(table), dtype=used.dtype))
            for_table = functional.embedding_bag(
                order // rows.shape[1], gradient, starts, per_sample_weights=weights.take(order), mode="sum"
            )
        if wants_weights:
            step = max(_NUMBERS_PER_PART // (rows.shape[1] * table.shape[1]), 1)
            parts = zip(rows.split(step), gradient.split(step), strict=True)
            for_weights = torch.cat([(functional.embedding(at, table) * by[:, None]).sum(2) for at, by in parts])
        return for_table, None, for_weights
