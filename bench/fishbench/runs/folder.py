"""A run's folder: its record, checkpoint and detections."""

import csv
import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open

from fishbench.console import stderr
from fishbench.errors import UsageError
from fishbench.runs.settings import Place
from fishbench_datasets.places import replacing

FORMAT_VERSION = 1
CHECKPOINT = "model.safetensors"
RECORD = "run.json"
TRAIN_IMAGES = "train-images.csv"

Record = dict[str, Any]


def runs_folder(results: Place) -> Path:
    return Path(results).expanduser() / "runs"


def slug(text: str) -> str:
    return re.sub(r"[^\w.-]+", "_", text, flags=re.ASCII).strip("._-")[:40] or "data"


class RunFolder:
    def __init__(self, path: Path, results: Place = ".") -> None:
        """`results` serves a folder that was copied out of its own."""
        self.path = path
        self.checkpoint = path / CHECKPOINT
        self.resume = path / "resume"
        self.detections = path / "detections"
        self.curves = path / "curves.json"
        self.answers = self.detections / "answers.json"  # a classifier's
        self.history = path / "history.csv"
        self.results = path.parent.parent if path.parent.name == "runs" else Path(results).expanduser()

    @classmethod
    def named(cls, results: Place, words: Sequence[str], identity: Mapping[str, Any]) -> "RunFolder":
        """The folder for all that determines a run. `words` only make its name readable."""
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:10]
        # Moving or renaming the data does not make another run.
        existing = sorted(runs_folder(results).glob(f"*-{digest}"))
        return cls(existing[0] if existing else runs_folder(results) / "-".join([*map(slug, words), digest]))

    def pool(self, source: str) -> Path:
        """The list of a source's pool images, for `bench inspect` to offer."""
        return self.detections / f"{slug(source)}-pool.npz"

    def state(self) -> str:
        if self.checkpoint.exists() and (self.read_record() or {}).get("status") == "done":
            return "done"
        return "started" if self.resume.exists() or self.checkpoint.exists() else "new"

    def lock(self) -> FileLock:
        return FileLock(self.path / ".lock")

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        lock = self.lock()
        try:
            lock.acquire(blocking=False)
        except Timeout:
            stderr.print(f"Waiting for another process that is working on {self.path.name}.")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def read_record(self) -> Record | None:
        file = self.path / RECORD
        try:
            record = json.loads(file.read_bytes())
            version = record["version"]
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError) as error:
            raise UsageError(f"{file} is damaged. Restore it, or delete it and run again.") from error
        if version != FORMAT_VERSION:
            raise UsageError(f"{file} has format {version}, which this fishbench does not know. Upgrade fishbench.")
        return record

    def checkpoint_notes(self) -> Record:
        """What the checkpoint is, and under `origin` how it was made. They are inside it, so cannot come apart."""
        try:
            with safe_open(self.checkpoint, "numpy") as stored:
                return json.loads(stored.metadata()["fishbench"])
        except (SafetensorError, KeyError, TypeError) as error:
            raise UsageError(f"{self.checkpoint} is damaged. Restore it, or delete it to train again.") from error

    def write_record(self, record: Record) -> None:
        with replacing(self.path / RECORD) as draft:
            draft.write_text(json.dumps({"version": FORMAT_VERSION} | record, indent=1, allow_nan=False) + "\n")


@contextmanager
def table_writer(file: Path, columns: Sequence[str]) -> Iterator[Callable[[Mapping[str, Any]], object]]:
    with replacing(file) as draft, draft.open("w", newline="", encoding="utf-8", errors="backslashreplace") as stream:
        writer = csv.writer(stream, lineterminator="\n")
        writer.writerow(columns)
        yield lambda row: writer.writerow([_cell(row.get(column)) for column in columns])


def write_table(file: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    with table_writer(file, columns) as write:
        for row in rows:
            write(row)


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"  # a spreadsheet would run it as a formula
    return str(value).lower() if isinstance(value, bool) else value
