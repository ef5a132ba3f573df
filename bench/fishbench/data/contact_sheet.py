"""A page of sample images with their labels drawn, to see that they sit on the fish."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from fishbench_datasets.images import load_rgb
from fishbench_datasets.masks import decode_mask
from fishbench_datasets.places import replacing
from fishbench_datasets.types import Sample

_COLUMNS, _ROWS, _TILE, _CAPTION = 6, 4, 256, 16
_COLOURS = ("#ff2d95", "#ffd400", "#00c2ff", "#ff7a00", "#9dff00", "#c08bff")


def draw_contact_sheet(samples: Sequence[Sample], classes: Sequence[str], file: Path) -> None:
    ordered = sorted(samples, key=lambda sample: (sample.split or "", sample.name))
    shown = [ordered[row] for row in np.unique(np.linspace(0, len(ordered) - 1, _COLUMNS * _ROWS).astype(int))]
    sheet = Image.new("RGB", (_COLUMNS * _TILE, -(-len(shown) // _COLUMNS) * (_TILE + _CAPTION)), "#202020")
    for position, sample in enumerate(shown):
        row, column = divmod(position, _COLUMNS)
        left, top = column * _TILE + 2, row * (_TILE + _CAPTION) + 2
        sheet.paste(_tile(sample, classes), (left, top + _CAPTION))
        ImageDraw.Draw(sheet).text((left, top + 1), f"{sample.split}: {sample.name.rpartition('/')[2][:36]}", "white")
    with replacing(file) as draft:
        sheet.save(draft, quality=90)


def _tile(sample: Sample, classes: Sequence[str]) -> Image.Image:
    tile = ImageOps.contain(Image.fromarray(load_rgb(sample.path)), (_TILE - 4, _TILE - 4))
    pen = ImageDraw.Draw(tile)
    for row, (box, label) in enumerate(zip(sample.boxes_xyxy * tile.width / sample.width, sample.labels, strict=True)):
        colour = _COLOURS[label % len(_COLOURS)]
        if sample.outlines and (outline := sample.outlines[row]):
            veil = np.ascontiguousarray(decode_mask(outline, sample.width, sample.height) * 90)
            tile.paste(colour, None, Image.fromarray(veil).resize(tile.size))
        pen.rectangle(box.clip(-1, _TILE).tolist(), outline=colour, width=2)
        if len(classes) > 1:
            pen.text((max(box[0], 0) + 3, max(box[1], 0) + 2), classes[label][:20], colour)
    return tile
