"""Small datasets with known boxes, written in each format."""

import hashlib
import json
from dataclasses import dataclass, field
from xml.sax.saxutils import escape

import numpy as np
from PIL import Image, ImageOps

from fishbench_datasets.types import Sample


@dataclass
class Scene:
    stem: str
    split: str
    boxes: list  # (class name, left, top, right, bottom)
    size: tuple = (100, 40)
    pixels: np.ndarray = field(default=None, repr=False)

    def image(self):
        return Image.fromarray(self.pixels) if self.pixels is not None else noise(self.split + self.stem, self.size)


def noise(key, size=(48, 32)):
    rng = np.random.default_rng(list(hashlib.sha256(str(key).encode()).digest()[:4]))
    return Image.fromarray(rng.integers(0, 256, (8, 8, 3), np.uint8)).resize(size, Image.Resampling.BICUBIC)


def noise_folder(folder, count):
    folder.mkdir(parents=True)
    for index in range(count):
        noise(f"{folder.name} {index}").save(folder / f"{index}.png")
    return folder


def plain_scenes():
    return [
        Scene("a", "train", [("fish", 10, 5, 40, 25), ("fish", 50, 10, 90, 30)]),
        Scene("b", "train", []),
        Scene("c", "val", [("fish", 0, 0, 30, 40)]),
        Scene("d", "test", [("fish", 20, 10, 60, 20)]),
    ]


def blob_scenes(splits, classes=("fish",)):
    """Wide images, each with one dark rectangle."""
    rng = np.random.default_rng(1)
    scenes = []
    for index, split in enumerate(splits):
        left, top, width, height = (int(rng.integers(*span)) for span in ((5, 110), (5, 35), (55, 85), (45, 70)))
        pixels = rng.integers(170, 210, (112, 200, 3), np.uint8)
        pixels[top : top + height, left : left + width] = (20, 40, 90)
        box = (classes[index % len(classes)], left, top, left + width, top + height)
        scenes.append(Scene(f"{split}{index}", split, [box], (200, 112), pixels))
    return scenes


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Image.Image):
        content.save(path)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def _class_names(scenes):
    return sorted({box[0] for scene in scenes for box in scene.boxes})


def write_yolo(folder, scenes, *, polygons=False, layout="{kind}/{split}"):
    names = _class_names(scenes)
    for scene in scenes:
        rows = []
        for name, *corners in scene.boxes:
            x0, y0, x1, y1 = (value / side for value, side in zip(corners, scene.size * 2, strict=True))
            shape = (x0, y0, x1, y0, x1, y1, x0, y1) if polygons else ((x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0)
            rows.append(f"{names.index(name)} {' '.join(f'{value:.8f}' for value in shape)}\n")
        save(folder / layout.format(kind="images", split=scene.split) / f"{scene.stem}.png", scene.image())
        save(folder / layout.format(kind="labels", split=scene.split) / f"{scene.stem}.txt", "".join(rows))
    splits = dict.fromkeys(scene.split for scene in scenes if scene.split)
    entries = "".join(f"{split}: {layout.format(kind='images', split=split)}\n" for split in splits)
    save(folder / "data.yaml", f"{entries}names: {json.dumps(names)}\n")
    return folder


def coco_document(scenes):
    names = _class_names(scenes)
    boxes = [(number, box) for number, scene in enumerate(scenes, 1) for box in scene.boxes]
    return {
        "images": [
            {"id": number, "file_name": f"{scene.stem}.png", "width": scene.size[0], "height": scene.size[1]}
            for number, scene in enumerate(scenes, 1)
        ],
        "categories": [{"id": number, "name": name} for number, name in enumerate(names, 1)],
        "annotations": [
            {"id": number, "image_id": image, "category_id": names.index(name) + 1, "bbox": [x0, y0, x1 - x0, y1 - y0]}
            | {"iscrowd": 0, "area": (x1 - x0) * (y1 - y0)}
            for number, (image, (name, x0, y0, x1, y1)) in enumerate(boxes, 1)
        ],
    }


def write_coco(folder, scenes):
    for scene in scenes:
        save(folder / "images" / f"{scene.stem}.png", scene.image())
    save(folder / "labels.json", json.dumps(coco_document(scenes)))
    return folder


def write_voc(folder, scenes):
    for scene in scenes:
        objects = "".join(
            f"<object><name>{escape(name)}</name><difficult>0</difficult><bndbox><xmin>{x0}</xmin><ymin>{y0}</ymin>"
            f"<xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>\n"
            for name, x0, y0, x1, y1 in scene.boxes
        )
        size = "<size><width>{}</width><height>{}</height></size>".format(*scene.size)
        text = f"<annotation>\n<filename>{scene.stem}.png</filename>{size}\n{objects}</annotation>\n"
        save(folder / "JPEGImages" / f"{scene.stem}.png", scene.image())
        save(folder / "Annotations" / f"{scene.stem}.xml", text)
    return folder


def write_masks(folder, scenes):
    tables = {}
    for scene in scenes:
        mask = np.zeros(scene.size[::-1], np.uint8)
        for _, x0, y0, x1, y1 in scene.boxes:
            mask[y0:y1, x0:x1] = 255
        name = f"{'valid' if scene.boxes else 'empty'}/{scene.stem}"
        save(folder / "images" / f"{name}.png", scene.image())
        save(folder / "masks" / f"{name}.png", Image.fromarray(mask))
        tables[scene.split] = tables.get(scene.split, "ID,labels\n") + f"{name},{int(bool(scene.boxes))}\n"
    for split, table in tables.items():
        save(folder / f"{split}.csv", table)
    return folder


def true_predictions(scenes, file):
    rows = [
        {"file_name": scene.stem, "category_id": name, "bbox": [x0, y0, x1 - x0, y1 - y0], "score": 0.9}
        for scene in scenes
        for name, x0, y0, x1, y1 in scene.boxes
    ]
    return save(file, json.dumps(rows))


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def sample(name, boxes=(), labels=None, **fields):
    """A sample with no file, and a digest and look of its own unless they are given."""
    digest = hashlib.sha256(name.encode()).hexdigest()
    labels = np.array([0] * len(boxes) if labels is None else labels, np.int64)
    defaults = {"digest": digest, "look": int(digest[-16:], 16), "crowd": np.zeros(len(boxes), bool)}
    boxes = np.array(boxes, float).reshape(-1, 4)
    return Sample(name, name, 1000, 1000, boxes_xyxy=boxes, labels=labels, **defaults | fields)


def murky_scene(key):
    pixels = np.asarray(noise(f"scene {key}", (64, 64))) * (0.15, 0.4, 0.35) + (15, 70, 80)
    return Image.fromarray(pixels.astype(np.uint8))


def write_enhanced(folder, scenes):
    """Murky scenes, and two enhanced versions of each."""
    for scene in scenes:
        raw = murky_scene(scene)
        save(folder / f"raw/{scene}.png", raw)
        save(folder / f"enhanced/stretch/{scene}.png", ImageOps.autocontrast(raw))
        save(folder / f"enhanced/equalise/{scene}.png", ImageOps.equalize(raw))
    return folder


def lookalike_folder(folder, count):
    """Fish-free images whose dark rectangle differs from a fish only by a stripe."""
    for index, scene in enumerate(blob_scenes(["x"] * (count + 100))[100:]):
        pixels = scene.pixels
        _, left, top, right, bottom = scene.boxes[0]
        pixels[top + 15 : bottom - 15, left:right] = (70, 40, 70)
        save(folder / f"{index}.png", Image.fromarray(pixels))
    return folder
