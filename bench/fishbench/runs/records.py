"""The records of a results folder, kept up to date with its tags."""

import os
from collections.abc import Collection
from pathlib import Path

from filelock import Timeout

from fishbench.console import stderr
from fishbench.errors import UsageError
from fishbench.runs.folder import RECORD, Record, RunFolder, runs_folder
from fishbench.runs.rescoring import has_detections, rescored, tags_stamp
from fishbench.runs.settings import Place
from fishbench.runs.tags import REAL_FISH, read_tags


def read_records(results: Place) -> list[tuple[RunFolder, Record]]:
    """Every finished or failed run."""
    real_fish = read_tags(results).marked(REAL_FISH)
    found = []
    for file in sorted(runs_folder(results).glob(f"*/{RECORD}")):
        folder = RunFolder(file.parent)
        try:
            record = folder.read_record()
            if record and record["status"] != "running":
                found.append((folder, _retagged(folder, record, real_fish)))
        except UsageError as error:
            stderr.print(f"Note: left off the leaderboard: {error}")
    return found


def find_run(typed: Place, results: Place) -> tuple[RunFolder, Record]:
    """A finished run with its checkpoint: by folder, by name, or by a part of its name that no other run has."""
    path, runs = Path(typed).expanduser(), runs_folder(results)
    matches = [each for each in (path, runs / path) if (each / RECORD).is_file()][:1] or [
        file.parent for file in sorted(runs.glob(f"*/{RECORD}")) if str(typed).lower() in file.parent.name.lower()
    ]
    # A checkout's results hold records alone, which should not make a trained run's name ambiguous.
    matches = [each for each in matches if not _is_record_alone(RunFolder(each))] or matches
    if not matches:
        raise UsageError(f"{typed}: no such run in {runs}. `bench leaderboard` lists them; check --results too.")
    if len(matches) > 1:
        raise UsageError(f"{typed} could be {matches[0].name} or {matches[1].name}. Give more of its name.")
    folder = RunFolder(Path(os.path.abspath(matches[0])), results)
    record = folder.read_record() or {}
    if record["status"] != "done" or not folder.checkpoint.exists():
        state = "has only its record here" if record["status"] == "done" else "has not finished"
        raise UsageError(f"{folder.path.name} {state}. Give its training command again first.")
    return folder, _retagged(folder, record, read_tags(folder.results).marked(REAL_FISH))


def _is_record_alone(folder: RunFolder) -> bool:
    return not folder.checkpoint.exists() and (folder.read_record() or {}).get("status") == "done"


def _retagged(folder: RunFolder, record: Record, real_fish: Collection[str]) -> Record:
    if record["status"] != "done" or record.get("tags") == tags_stamp(real_fish) or not has_detections(folder, record):
        return record
    try:
        with folder.lock().acquire(blocking=False):
            record = rescored(folder, folder.read_record() or record, real_fish, keep_curves=True)
            folder.write_record(record)
    except Timeout:
        pass  # whoever holds it is scoring it
    return record
