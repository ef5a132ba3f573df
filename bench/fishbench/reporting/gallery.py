"""The most confident false positives of a run, as small pictures inside the page."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps

from fishbench.data.contact_sheet import draw_boxes
from fishbench.runs.folder import Record, RunFolder
from fishbench.runs.rescoring import has_detections, load_stored
from fishbench.runs.tags import REAL_FISH, read_tags
from fishbench.scoring.protocol import EMPTY_FRAMES
from fishbench_datasets.errors import DataError
from fishbench_datasets.images import load_rgb

_PICTURES, _SIDE_PX = 18, 220


@dataclass(frozen=True)
class Picture:
    address: str
    caption: str


def false_positives(folder: RunFolder, record: Record) -> list[Picture]:
    if not has_detections(folder, record):
        return []
    stored, real_fish = load_stored(folder, record), read_tags(folder.results).marked(REAL_FISH)
    sources = {name: each.split("test").without(real_fish) for name, each in stored.sources.items()}
    if stored.labelled:
        sources[EMPTY_FRAMES] = stored.labelled.split("test").without_fish()
    fooled = [
        (float(found.scores.max()), source, sample, found.boxes_xyxy[found.scores.argmax()])
        for source, each in sources.items()
        for sample, found in zip(each.samples, each.found, strict=True)
        if len(found.scores)
    ]
    pictures = []
    for score, source, sample, box in sorted(fooled, key=lambda entry: -entry[0])[:_PICTURES]:
        try:
            tile = ImageOps.contain(Image.fromarray(load_rgb(sample.path)), (_SIDE_PX, _SIDE_PX))
        except DataError:
            continue  # the data has moved since the run
        draw_boxes(tile, (sample.width, sample.height), box[None], np.zeros(1, int))
        tile.save(content := io.BytesIO(), "JPEG", quality=80)
        pictures.append(Picture(data_address(content.getvalue(), "image/jpeg"), f"{score:.2f} {source}: {sample.name}"))
    return pictures


def data_address(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
