"""`bench classify predict`, and a trained classifier for use inside a pipeline."""

import filecmp
import os
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from fishbench.deploy.media import Media, output_folder
from fishbench.errors import UsageError
from fishbench.runs.folder import write_table
from fishbench.runs.records import find_run
from fishbench.runs.rows import is_classifier
from fishbench.runs.settings import Place, Settings
from fishbench.training.frames import resized
from fishbench.training.hardware import prepare_hardware
from fishbench.training.parallel import in_chunks
from fishbench_adapters.classifiers.models import find_classifier
from fishbench_adapters.classifiers.networks import Classifier
from fishbench_datasets.images import load_rgb
from fishbench_datasets.places import replacing

_BATCH = 8


class ImageClassifier:
    """A run's model. Call it with a file, or with an RGB array of bytes, to get the label and its probability."""

    def __init__(self, run: Place, *, device: str | None = None, results: Place = Settings.results) -> None:
        self.folder, record = find_run(run, results)
        if not is_classifier(record):
            raise UsageError(f"{self.folder.path.name} is a detector. Use `bench predict`.")
        notes = self.folder.checkpoint_notes()
        self.classes: list[str] = notes["classes"]
        self._imgsz = notes["imgsz"]
        self._hardware = prepare_hardware(device, mixed_precision=record["settings"]["amp"])
        spec = find_classifier(notes["model"])
        self._network = Classifier(spec, notes["class_of_output"], self._imgsz, notes["frozen"], pretrained=False)
        self._network.load_state_dict(load_file(self.folder.checkpoint))
        self._hardware.place(self._network.eval())

    def __call__(self, image: Place | np.ndarray) -> tuple[str, float]:
        [chances] = self.probabilities([image])
        return self.classes[chances.argmax()], float(chances.max())

    def probabilities(self, images: Iterable[Place | np.ndarray]) -> np.ndarray:
        """A row per image, a column per class."""
        pixels = [image if isinstance(image, np.ndarray) else load_rgb(os.fspath(image)) for image in images]
        if wrong := [each for each in pixels if each.dtype != np.uint8 or each.shape[2:] != (3,)]:
            raise UsageError(f"An image must be (height, width, 3) uint8, not {wrong[0].shape} {wrong[0].dtype}.")
        batch = torch.from_numpy(np.stack([resized(each, (self._imgsz, self._imgsz)) for each in pixels]))
        with torch.no_grad(), self._hardware.autocast():
            logits = self._network.trained(self._network.frozen(batch.to(self._hardware.device)))
        return self._network.probabilities(logits).cpu().numpy()


def classify(
    run: Place,
    input: Place,
    *,
    out: Place | None = None,
    copy: bool = False,
    device: str | None = None,
    results: Place = Settings.results,
) -> dict[str, Any]:
    """Label an image, a folder or a video, into `labels.csv`. `copy` also copies each image into its class's folder."""
    model, media = ImageClassifier(run, device=device, results=results), Media(input)
    folder = output_folder(out, model.folder, media)
    counts: Counter[str] = Counter()

    def rows() -> Iterator[dict[str, Any]]:
        for frames in in_chunks(media, _BATCH):
            for frame, chances in zip(frames, model.probabilities(frame.pixels for frame in frames), strict=True):
                label = model.classes[chances.argmax()]
                counts[label] += 1
                if copy and frame.number is None:
                    _copy(Path(frame.path), folder / label / frame.name)
                row = {"file": frame.name, "frame": frame.number, "label": label, "probability": float(chances.max())}
                yield row | dict(zip(columns, chances.tolist(), strict=True))

    columns = [f"p_{name}" for name in model.classes]
    write_table(folder / "labels.csv", ["file", "frame", "label", "probability", *columns], rows())
    counted = {name: counts[name] for name in model.classes}
    return {
        "run": model.folder.path.name,
        "counts": counted,
        "unreadable": media.unreadable,
        "csv": str(folder / "labels.csv"),
    }


def _copy(source: Path, target: Path) -> None:
    """Never over another image: several folders may be sorted into one."""
    numbered = (target.with_stem(f"{target.stem}-{number}") for number in count(2))
    free = next(each for each in chain([target], numbered) if not each.exists() or filecmp.cmp(source, each, False))
    with replacing(free) as draft:
        shutil.copyfile(source, draft)
