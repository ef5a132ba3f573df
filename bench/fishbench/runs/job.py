"""Taking a run from a request to its row, doing only the work that its folder does not hold yet."""

import json
import platform
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib import metadata
from typing import Any, Protocol
from zipfile import BadZipFile

from safetensors import SafetensorError, safe_open

from fishbench.errors import RunFailed, UsageError, explain_os_error
from fishbench.reporting.leaderboard import row_of, write_leaderboard
from fishbench.runs.folder import Record, RunFolder, slug
from fishbench.runs.inputs import Inputs
from fishbench.runs.settings import Settings
from fishbench.scoring.found import Found, Predictions
from fishbench.scoring.scores import all_scores
from fishbench_adapters.errors import ModelError
from fishbench_adapters.spec import ModelSpec
from fishbench_datasets.errors import DataError
from fishbench_datasets.types import Sample, fingerprint

_PACKAGES = ("fishbench", "torch", "torchvision", "ultralytics", "mmdet", "mmengine", "timm", "numpy", "hotcoco")


class Worker(Protocol):
    """The part of a run that needs torch. It is made only when there is such work to do."""

    def make_checkpoint(self) -> None: ...

    def predict(self, samples: Sequence[Sample], title: str) -> list[Found]: ...


@dataclass
class Job:
    settings: Settings
    spec: ModelSpec
    inputs: Inputs
    folder: RunFolder
    record: Record  # what is known before any work
    make_worker: Callable[[], Worker] = field(repr=False)

    @cached_property
    def worker(self) -> Worker:
        return self.make_worker()

    def finish(self) -> dict[str, Any]:
        if not self.folder.path.exists():
            _ = self.worker  # refuse bad weights or devices before there is a folder to leave behind
        with self.folder.locked():
            earlier = self.folder.read_record() or {}
            record = {"run": self.folder.path.name, "status": "running"} | self.record
            try:
                record |= self._work(record, earlier) | {"status": "done"}
            except (UsageError, DataError, ModelError):
                raise
            except Exception as error:
                raise self._failure(record, earlier, error) from error
            if record | {"version": earlier.get("version")} != earlier:
                self.folder.write_record(record)
            shutil.rmtree(self.folder.resume, ignore_errors=True)
        write_leaderboard(self.settings.results)
        return row_of(record)

    def _work(self, record: Record, earlier: Record) -> Record:
        if not self.folder.checkpoint.exists():
            worker = self.worker
            if earlier.get("status") != "done":  # a finished record keeps its row until it can be replaced
                self.folder.write_record(record)
            shutil.rmtree(self.folder.detections, ignore_errors=True)
            worker.make_checkpoint()

        in_domain = [*self.inputs.split("val"), *self.inputs.split("test")]
        labelled_file = self._detect("labelled", in_domain) if in_domain else None
        labelled = self._stored(labelled_file) if labelled_file else None
        sources: dict[str, Record] = {
            source.name: {
                "detections": self._detect(source.name, source.samples),
                "edition": source.edition,
                "fish_left_out": source.fish_left_out,
                "mixed": source.name in self.inputs.added,
            }
            for source in self.inputs.tested
        }
        # Testing on other sources adds columns; it takes none away.
        for name, source in earlier.get("sources", {}).items():
            if (self.folder.detections / source["detections"]).exists():
                sources.setdefault(name, source)
        sources = dict(sorted(sources.items()))
        scores = all_scores(
            labelled and labelled.split("test"),
            labelled and labelled.split("val"),
            {name: self._stored(each["detections"]).split("test") for name, each in sources.items()},
            threshold=self.settings.threshold,
            cap=record["settings"]["max_det"],
            masks=self.spec.masks,
        )
        return self._checkpoint_notes() | {"detections": labelled_file, "sources": sources, "scores": scores}

    def _stored(self, name: str) -> Predictions:
        file = self.folder.detections / name
        try:
            return Predictions.load(file)
        except (BadZipFile, ValueError, EOFError) as error:
            raise UsageError(f"{file} is damaged. Delete it, and the same command makes it again.") from error

    def _detect(self, name: str, samples: Sequence[Sample]) -> str:
        """The name of the file with these images' detections, which is made if it is missing."""
        parts = (fingerprint(each for each in samples if each.split == split)[:8] for split in ("val", "test"))
        file = self.folder.detections / f"{slug(name)}-{''.join(parts)}.npz"
        if not file.exists():
            Predictions(samples, self.worker.predict(samples, name)).save(file)
        return file.name

    def _checkpoint_notes(self) -> Record:
        """How the checkpoint was made. It is kept inside it, so that the two cannot come apart."""
        try:
            with safe_open(self.folder.checkpoint, "numpy") as stored:
                return json.loads(stored.metadata()["fishbench"])["origin"]
        except (SafetensorError, KeyError, TypeError) as error:
            raise UsageError(
                f"{self.folder.checkpoint} is damaged. Restore it, or delete it to train again."
            ) from error

    def _failure(self, record: Record, earlier: Record, error: Exception) -> RunFailed:
        if isinstance(error, OSError):
            cause = f"{explain_os_error(error)} The same command then resumes from the last finished epoch."
        elif isinstance(error, FloatingPointError):
            cause = f"The model diverged: {error}. Lower --lr, or try --no-amp."
        elif "out of memory" in str(error) or isinstance(error, MemoryError):
            cause = "Out of memory, even for one image at a time. Lower --imgsz or choose a smaller model."
        else:
            cause = f"{type(error).__name__}: {next(iter(str(error).splitlines()), '')}"
        record = record | {"status": "failed", "error": cause}
        if earlier.get("status") != "done":
            try:
                self.folder.write_record(record)
                write_leaderboard(self.settings.results)
            except OSError:
                pass  # the disk is full, which the cause already says
        return RunFailed(f"{self.folder.path.name} failed. {cause}", row_of(record))


def package_versions() -> dict[str, str]:
    installed = {each.name.lower().removesuffix("-opencv-headless"): each.version for each in metadata.distributions()}
    return {"python": platform.python_version()} | {name: installed[name] for name in _PACKAGES if name in installed}
