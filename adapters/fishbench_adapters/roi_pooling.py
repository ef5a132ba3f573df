"""RoIAlign as one weighted lookup. torchvision's CPU kernel uses one core and was most of a training step."""

import torch
from torch import Tensor
from torchvision.ops import MultiScaleRoIAlign

from fishbench_adapters.lookup import WeightedRows, can_look_up


class LookupRoIAlign(MultiScaleRoIAlign):
    """Gives what its parent gives."""

    def forward(self, x: dict[str, Tensor], boxes: list[Tensor], image_shapes: list[tuple[int, int]]) -> Tensor:
        if not can_look_up(boxes[0]):
            return super().forward(x, boxes, image_shapes)
        if self.scales is None:
            super().forward(x, [each[:0] for each in boxes], image_shapes)  # works out the scales and the level rule
        maps = [each for name, each in x.items() if name in self.featmap_names]
        # One row per cell of every map of every image.
        table = torch.cat([each.permute(0, 2, 3, 1).flatten(0, 2) for each in maps])
        sizes = torch.tensor([each.shape[2:] for each in maps])
        cells = sizes.prod(1)
        level = self.map_levels(boxes)
        image = torch.repeat_interleave(torch.tensor([len(each) for each in boxes]))
        first_row = ((cells.cumsum(0) - cells) * len(boxes))[level] + image * cells[level]

        corners = torch.cat(boxes) * torch.tensor(self.scales)[level, None]
        height, width = sizes[level].unbind(1)
        ys, y_weights = self._taps(corners[:, 1], corners[:, 3], height, self.output_size[0])
        xs, x_weights = self._taps(corners[:, 0], corners[:, 2], width, self.output_size[1])
        rows = (first_row[:, None, None] + ys * width[:, None, None])[:, :, None, :, None] + xs[:, None, :, None, :]
        weights = y_weights[:, :, None, :, None] * x_weights[:, None, :, None, :]
        pooled = WeightedRows.apply(table, rows.int().flatten(3).flatten(0, 2), weights.flatten(3).flatten(0, 2))
        return pooled.view(len(level), *self.output_size, table.shape[1]).permute(0, 3, 1, 2)

    def _taps(self, start: Tensor, end: Tensor, length: Tensor, bins: int) -> tuple[Tensor, Tensor]:
        """Along one axis, the cells that each bin averages and their weights: (regions, bins, taps) each."""
        samples = self.sampling_ratio
        steps = ((torch.arange(bins * samples) + 0.5) / (bins * samples)).view(bins, samples)
        points = start[:, None, None] + steps * (end - start).clamp(min=1)[:, None, None]
        last = length[:, None, None] - 1
        share = ((points >= -1) & (points <= last + 1)) / samples
        points = points.nan_to_num().clamp(min=0).minimum(last)
        low = points.long()
        return torch.cat([low, (low + 1).minimum(last)], 2), torch.cat(
            [(low + 1 - points) * share, (points - low) * share], 2
        )
