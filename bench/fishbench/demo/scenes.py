"""Synthetic images: dark fish in a pale tank, and fish-free clutter."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from fishbench_datasets.places import replacing

SIDE = 96
_OVERSAMPLING = 2  # drawn larger and shrunk, for smooth edges
_CANVAS = SIDE * _OVERSAMPLING
_TANK_IMAGES = {"train": 160, "val": 32, "test": 64}
_CLUTTER_IMAGES = 400
# Half a fish seen from above, from snout to tail, in body lengths.
_FLANK = np.array([(0.5, 0), (0.42, 0.09), (0.25, 0.14), (0, 0.12), (-0.3, 0.035), (-0.5, 0.14), (-0.44, 0)])


def draw_data(folder: Path) -> tuple[Path, Path]:
    """Write the tank as a YOLO dataset and the clutter as a plain folder, the same every time."""
    tank, clutter = folder / "synthetic-tank", folder / "synthetic-clutter"
    finished = tank / "data.yaml"
    if finished.exists():
        return tank, clutter
    rng = np.random.default_rng(0)
    clutter.mkdir(parents=True, exist_ok=True)
    for index in range(_CLUTTER_IMAGES):
        _clutter(rng).save(clutter / f"{index:03}.png")
    for split, count in _TANK_IMAGES.items():
        for kind in ("images", "labels"):
            (tank / kind / split).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            image, boxes = _tank(rng)
            image.save(tank / "images" / split / f"{split}{index:03}.png")
            rows = (f"0 {x:.5f} {y:.5f} {width:.5f} {height:.5f}\n" for x, y, width, height in boxes)
            (tank / "labels" / split / f"{split}{index:03}.txt").write_text("".join(rows))
    with replacing(finished) as draft:
        draft.write_text("".join(f"{split}: images/{split}\n" for split in _TANK_IMAGES) + "names: [fish]\n")
    return tank, clutter


def _tank(rng: np.random.Generator) -> tuple[Image.Image, list[np.ndarray]]:
    image = _wash(rng, np.array([190, 215, 215]), spread=10)
    pen = ImageDraw.Draw(image)
    boxes = []
    for _ in range(rng.integers(0, 5)):
        turn = np.exp(1j * rng.uniform(0, 2 * np.pi)) * rng.uniform(0.22, 0.4)
        body = np.concatenate([_FLANK, _FLANK[::-1] * (1, -1)]) @ (1, 1j) * turn
        outline = np.column_stack([body.real, body.imag]) + rng.uniform(0.2, 0.8, 2)
        pen.polygon((outline * _CANVAS).ravel().tolist(), fill=tuple(rng.integers(30, 70, 3).tolist()))
        low, high = outline.min(0), outline.max(0)
        boxes.append(np.concatenate([(low + high) / 2, high - low]))
    return _photographed(image, rng), boxes


def _clutter(rng: np.random.Generator) -> Image.Image:
    image = _wash(rng, rng.integers(110, 240, 3), spread=40)
    pen = ImageDraw.Draw(image)
    for _ in range(rng.integers(3, 10)):
        points = (rng.uniform(0, 1, 2) + rng.uniform(-0.2, 0.2, (4, 2))) * _CANVAS
        colour = tuple(rng.integers(0, 170, 3).tolist())
        bounds = [*points.min(0), *points.max(0)]
        match rng.integers(4):
            case 0:
                pen.ellipse(bounds, fill=colour)
            case 1:
                pen.rectangle(bounds, fill=colour)
            case 2:
                pen.polygon(points.ravel().tolist(), fill=colour)
            case _:
                pen.line(points.ravel().tolist(), fill=colour, width=int(rng.integers(3, 12)))
    return _photographed(image, rng)


def _wash(rng: np.random.Generator, colour: np.ndarray, spread: float) -> Image.Image:
    corners = (colour + rng.normal(0, spread, (4, 4, 1))).clip(0, 255).astype(np.uint8)
    return Image.fromarray(corners).resize((_CANVAS, _CANVAS), Image.Resampling.BICUBIC)


def _photographed(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(0.8)).reduce(_OVERSAMPLING))
    return Image.fromarray((pixels + rng.normal(0, 3, pixels.shape)).clip(0, 255).astype(np.uint8))
