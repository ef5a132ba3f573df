"""RT-DETR's deformable attention as one weighted lookup. On the CPU, grid_sample was a quarter of a step."""

import torch
from torch import Tensor

from fishbench_adapters.lookup import WeightedRows, can_look_up
from fishbench_adapters.ultralytics_library import MSDeformAttn


class LookupAttention(MSDeformAttn):
    """Gives what its parent gives for RT-DETR's decoder, which refers to boxes and masks no padding."""

    def forward(
        self, query: Tensor, boxes_cxcywh: Tensor, value: Tensor, shapes: list[list[int]], mask: None = None
    ) -> Tensor:
        if not can_look_up(query):
            return super().forward(query, boxes_cxcywh, value, shapes, mask)
        (images, queries), heads = query.shape[:2], self.n_heads
        offsets = self.sampling_offsets(query).view(images, queries, heads, -1, 2)
        shares = self.attention_weights(query).view(images, queries, heads, -1).float().softmax(3)
        centres, sides = boxes_cxcywh[:, :, None].chunk(2, 4)
        points = centres + offsets * (sides / (2 * self.n_points))

        # One row per head of every cell of every map of every image.
        table = self.value_proj(value).float().view(-1, self.d_model // heads)
        sizes = torch.tensor(shapes)
        cells = sizes.prod(1)
        first_cell = (cells.cumsum(0) - cells).repeat_interleave(self.n_points)
        first_cell = first_cell + torch.arange(images).view(-1, 1, 1, 1) * value.shape[1]
        first_row = (first_cell * heads + torch.arange(heads)[:, None]).int()
        height, width = sizes.repeat_interleave(self.n_points, 0).int().unbind(1)
        across = [(x * heads, share) for x, share in _taps(points[..., 0], width)]
        down = [(first_row + y * (width * heads), share * shares) for y, share in _taps(points[..., 1], height)]
        rows = torch.cat([y + x for y, _ in down for x, _ in across], 3)
        weights = torch.cat([y * x for _, y in down for _, x in across], 3)
        return self.output_proj(WeightedRows.apply(table, rows.flatten(0, 2), weights.flatten(0, 2)).view(query.shape))


def _taps(positions: Tensor, length: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Along one axis, the two cells around each position from 0 to 1, and their weights. Outside the map is zero."""
    points = positions * length - 0.5
    low = points.detach().floor().int()
    pairs = ((low, low + 1 - points), (low + 1, points - low))
    return [(cell.clamp(min=0).minimum(length - 1), share * ((cell >= 0) & (cell < length))) for cell, share in pairs]
