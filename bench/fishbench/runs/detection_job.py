"""A detector's run: its detections on every tested source, and its scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from fishbench.errors import RunFailed
from fishbench.runs.folder import Record, slug
from fishbench.runs.inputs import Inputs
from fishbench.runs.job import Job, Worker
from fishbench.runs.rescoring import load_detections, rescored
from fishbench.runs.tags import REAL_FISH, read_tags
from fishbench.scoring.found import Found, Predictions
from fishbench_datasets.types import Sample, fingerprint


class DetectorWorker(Worker, Protocol):
    def predict(self, samples: Sequence[Sample], title: str) -> list[Found]: ...


@dataclass
class DetectionJob(Job[DetectorWorker]):
    inputs: Inputs
    trunk: "DetectionJob | None" = None  # the run that this one branches from

    def train(self) -> None:
        if self.trunk:
            try:
                replace(self.trunk).finish()  # a copy, whose network is freed before this run trains
            except RunFailed as error:
                raise RunFailed(f"Its trunk {error}", error.row) from error
        super().train()

    def scored(self, record: Record, earlier: Record) -> Record:
        in_domain = [*self.inputs.split("val"), *self.inputs.split("test")]
        labelled = self._detect("labelled", in_domain) if in_domain else None
        sources: dict[str, Record] = {
            source.name: {
                "detections": self._detect(source.name, source.samples),
                "edition": source.edition,
                "fish_left_out": source.fish_left_out,
                "mixed": source.name in (*self.inputs.added, *self.inputs.inherited),
            }
            for source in self.inputs.tested
        }
        nothing = Found(np.zeros((0, 4)), np.zeros(0), np.zeros(0, int))
        for name, pool in self.inputs.offered.items():
            Predictions(pool, [nothing] * len(pool)).save(self.folder.pool(name))
        # Testing on other sources adds columns; it takes none away.
        for name, source in earlier.get("sources", {}).items():
            if (self.folder.detections / source["detections"]).exists():
                sources.setdefault(name, source)
        record = record | {"detections": labelled, "sources": dict(sorted(sources.items()))}
        return rescored(self.folder, record, read_tags(self.folder.results).marked(REAL_FISH), keep_curves=True)

    def _detect(self, name: str, samples: Sequence[Sample]) -> str:
        """The name of the file with these images' detections, which is made if it is missing."""
        parts = (fingerprint(each for each in samples if each.split == split)[:8] for split in ("val", "test"))
        file = self.folder.detections / f"{slug(name)}-{''.join(parts)}.npz"
        if not file.exists():
            Predictions(samples, self.worker.predict(samples, name)).save(file)
        elif (stored := load_detections(self.folder, file.name)).paths() != {each.path for each in samples}:
            # The data has moved, and `inspect`, `report` and `export` need to find its images.
            found = {each.digest: boxes for each, boxes in zip(stored.samples, stored.found, strict=True)}
            Predictions(samples, [found[each.digest] for each in samples]).save(file)
        return file.name
