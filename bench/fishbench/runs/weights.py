"""What --weights means, and getting the file behind it."""

import csv
import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from fishbench.console import stderr
from fishbench.errors import UsageError
from fishbench.runs.folder import CHECKPOINT, TRAIN_IMAGES, runs_folder
from fishbench.runs.settings import WEIGHT_KINDS, Settings
from fishbench_adapters.errors import ModelError
from fishbench_adapters.spec import ModelSpec
from fishbench_datasets.errors import DataError
from fishbench_datasets.places import cache_folder


@dataclass(frozen=True)
class Weights:
    kind: str  # pretrained, backbone, none or file
    label: str  # for the leaderboard
    source: str  # an address, a timm name or a file's hash: what identifies them with no download
    file: Path | None = None

    def describe(self) -> dict[str, str]:
        return {"kind": self.kind, "label": self.label, "source": self.source}

    def trained_on(self) -> set[str]:
        """The digests of the training images, where the weights are those of a run."""
        listing = self.file.with_name(TRAIN_IMAGES) if self.file and self.file.name == CHECKPOINT else None
        if not (listing and listing.exists()):
            return set()
        with listing.open(newline="", encoding="utf-8") as stream:
            return {row["sha256"] for row in csv.DictReader(stream)}


def resolve_weights(settings: Settings, spec: ModelSpec) -> Weights:
    typed = os.fspath(settings.weights)
    kind = typed.lower()
    sources = dict(zip(WEIGHT_KINDS, (spec.weights_url, spec.backbone, "none"), strict=True))
    if kind == "none" and settings.update != "all":
        raise UsageError(f"--update {settings.update} cannot learn from --weights none. Give trained weights.")
    if kind == "pretrained" and not spec.weights_url and spec.backbone:
        stderr.print(f"Note: {spec.name} has no COCO weights, so it starts from its ImageNet backbone.")
        kind = "backbone"
    if kind in sources:
        if not (source := sources[kind]):
            raise UsageError(f"{spec.name} has no {kind} weights. {alternatives(spec, kind)}")
        return Weights(kind, kind, source)
    path = Path(typed).expanduser()
    # By its whole name or its hash. Any other part of it would make `--weights yolov8n` mean one of the user's runs.
    runs = runs_folder(settings.results)
    by_hash = [file for file in runs.glob(f"*/{CHECKPOINT}") if file.parent.name.rpartition("-")[2] == kind]
    for file in (path, path / CHECKPOINT, runs / typed / CHECKPOINT, *by_hash):
        if file.is_file():
            with file.open("rb") as stream:
                digest = hashlib.file_digest(stream, "sha256").hexdigest()
            return Weights("file", file.resolve().parent.name if file.name == CHECKPOINT else file.name, digest, file)
    raise UsageError(f"--weights {typed}: no such checkpoint file or trained run. {alternatives(spec, 'file')}")


def checkpoint_file(weights: Weights, spec: ModelSpec) -> Path | None:
    if weights.kind != "pretrained":
        return weights.file
    from fishbench_datasets.download import download  # its HTTP client is slow to import

    try:
        return download(
            weights.source, cache_folder() / "weights" / weights.source.rpartition("/")[2], spec.weights_checksum
        )
    except DataError as error:
        raise ModelError(f"{error} {alternatives(spec, 'pretrained')}") from error


def alternatives(spec: ModelSpec, to: str) -> str:
    offers = {
        "pretrained": spec.weights_url and "--weights pretrained",
        "backbone": spec.backbone and "--weights backbone (ImageNet)",
        "file": "--weights FILE with a checkpoint you have",
    }
    others = [offer for kind, offer in offers.items() if offer and kind != to]
    return f"Use {', '.join(others)}{', or ' if others else ''}--weights none to train from scratch."
