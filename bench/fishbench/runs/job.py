"""Taking a run from a request to its row, doing only the work that its folder does not hold yet."""

import platform
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from importlib import metadata
from typing import Any, Generic, Protocol, TypeVar

from fishbench.errors import RunFailed, UsageError, explain_os_error
from fishbench.runs.folder import Record, RunFolder
from fishbench.runs.leaderboard import write_leaderboard
from fishbench.runs.rows import row_of
from fishbench.runs.tags import read_tags
from fishbench_adapters.errors import ModelError
from fishbench_datasets.errors import DataError

_PACKAGES = (
    "fishbench",
    "torch",
    "torchvision",
    "ultralytics-opencv-headless",
    "mmdet",
    "mmengine",
    "timm",
    "numpy",
    "hotcoco",
)


class Worker(Protocol):
    """The part of a run that needs torch, made only when there is such work to do."""

    def make_checkpoint(self) -> None: ...


SomeWorker = TypeVar("SomeWorker", bound=Worker, covariant=True)


@dataclass
class Job(ABC, Generic[SomeWorker]):
    folder: RunFolder
    record: Record  # what is known before any work
    make_worker: Callable[[], SomeWorker] = field(repr=False)

    @cached_property
    def worker(self) -> SomeWorker:
        return self.make_worker()

    @abstractmethod
    def scored(self, record: Record, earlier: Record) -> Record:
        """The record with its scores, once the checkpoint exists."""

    def train(self) -> None:
        self.worker.make_checkpoint()

    def finish(self) -> dict[str, Any]:
        read_tags(self.folder.results)  # a damaged file should stop the run before it trains, not after
        if not self.folder.path.exists():
            _ = self.worker  # refuse bad weights or devices before there is a folder to leave behind
        with self.folder.locked():
            earlier = self.folder.read_record() or {}
            record = {"run": self.folder.path.name, "status": "running"} | self.record
            try:
                self._train_if_needed(record, earlier)
                record = self.scored(record | self.folder.checkpoint_notes()["origin"], earlier) | {"status": "done"}
            except (UsageError, DataError, ModelError):
                raise
            except Exception as error:
                raise self._failure(record, earlier, error) from error
            if record | {"version": earlier.get("version")} != earlier:
                self.folder.write_record(record)
            shutil.rmtree(self.folder.resume, ignore_errors=True)
        write_leaderboard(self.folder.results)
        return row_of(record)

    def _train_if_needed(self, record: Record, earlier: Record) -> None:
        if not self.folder.checkpoint.exists():
            _ = self.worker  # a refusal must not leave the record at "running"
            if earlier.get("status") != "done":  # a finished record keeps its row until it can be replaced
                self.folder.write_record(record)
            shutil.rmtree(self.folder.detections, ignore_errors=True)
            self.train()

    def _failure(self, record: Record, earlier: Record, error: Exception) -> RunFailed:
        if isinstance(error, OSError):
            cause = f"{explain_os_error(error)} The same command then resumes from the last finished epoch."
        elif isinstance(error, RunFailed):
            cause = str(error)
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
                write_leaderboard(self.folder.results)
            except OSError:
                pass  # the disk is full, which the cause already says
        return RunFailed(f"{self.folder.path.name} failed. {cause}", row_of(record))


def package_versions() -> dict[str, str]:
    installed = {
        name.removesuffix("-opencv-headless"): each.version
        for name in _PACKAGES
        for each in metadata.distributions(name=name)
    }
    return {"python": platform.python_version()} | installed
