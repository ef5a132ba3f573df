"""A page of sample images with their labels drawn, to see that they sit on the fish."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from fishbench_datasets.images import load_rgb
from fishbench_datasets.masks import decode_mask
from fishbench_datasets.places import replacing
from fishbench_datasets.types import Outline, Sample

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
    captions = [classes[label][:20] for label in sample.labels] if len(classes) > 1 else []
    draw_boxes(tile, (sample.width, sample.height), sample.boxes_xyxy, sample.labels, sample.outlines, captions)
    return tile


def draw_boxes(
    picture: Image.Image,
    original_size: tuple[int, int],
    boxes_xyxy: np.ndarray,
    labels: np.ndarray,
    outlines: Sequence[Outline | None] = (),
    captions: Sequence[str] = (),
) -> None:
    """The boxes and outlines are in pixels of the original, of which `picture` may be a smaller copy."""
    pen, side = ImageDraw.Draw(picture), max(picture.size)
    for row, (box, label) in enumerate(zip(boxes_xyxy * picture.width / original_size[0], labels, strict=True)):
        colour = _COLOURS[label % len(_COLOURS)]
        if outlines and (outline := outlines[row]):
            veil = np.ascontiguousarray(decode_mask(outline, *original_size) * 90)
            picture.paste(colour, None, Image.fromarray(veil).resize(picture.size))
        pen.rectangle(box.clip(-1, side).tolist(), outline=colour, width=max(side // 400, 2))
        if captions:
            pen.text((max(box[0], 0) + 3, max(box[1], 0) + 2), captions[row], colour, font_size=max(side // 70, 10))
