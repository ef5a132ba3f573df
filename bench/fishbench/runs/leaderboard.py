"""`bench leaderboard`: a row per run and a ranked row per setup, derived from the runs' records."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from fishbench.console import stderr
from fishbench.errors import UsageError
from fishbench.runs.folder import Record, RunFolder, runs_folder, write_table
from fishbench.runs.ranking import ranked_classifiers, ranked_rows
from fishbench.runs.records import read_records
from fishbench.runs.rescoring import at_threshold, has_detections
from fishbench.runs.rows import CLASSIFIER_COLUMNS, LEADING_COLUMNS, is_classifier, row_of
from fishbench.runs.settings import Place, Settings, checked_number


def leaderboard(*, threshold: float | None = None, results: Place = Settings.results) -> dict[str, Any]:
    """Write the CSV files and return their rows. `threshold` rescores for them alone, and changes no run."""
    if not runs_folder(results).is_dir():
        raise UsageError(f"{results} holds no runs. Make one with `bench run`, or give --results.")
    return write_leaderboard(results, None if threshold is None else checked_number("threshold", threshold))


def write_leaderboard(results: Place, threshold: float | None = None) -> dict[str, Any]:
    folder = Path(results).expanduser()
    with FileLock(folder / ".leaderboard.lock"):
        runs = read_records(results)
        detectors = [(run, record) for run, record in runs if not is_classifier(record)]
        rows = [row_of(record if threshold is None else _at(threshold, run, record)) for run, record in detectors]
        classifiers = [row_of(record) for _, record in runs if is_classifier(record)]
        tables = {"runs": rows, "summary": ranked_rows(rows)}
        tables |= {"classifiers": classifiers, "classifier_summary": ranked_classifiers(classifiers)}
        if rows or not classifiers:
            _write(folder / "leaderboard.csv", LEADING_COLUMNS, rows)
            _write(folder / "summary.csv", ("group", "rank"), tables["summary"])
        if classifiers:
            _write(folder / "classifier-leaderboard.csv", CLASSIFIER_COLUMNS, classifiers)
            _write(folder / "classifier-summary.csv", ("group", "rank"), tables["classifier_summary"])
    return tables


def _at(threshold: float, folder: RunFolder, record: Record) -> Record:
    if record["status"] != "done" or record["settings"]["threshold"] == threshold:
        return record
    if not has_detections(folder, record):
        stderr.print(f"Note: {folder.path.name} has no stored detections, so it keeps its own threshold.")
        return record
    return at_threshold(threshold, folder, record)


def _write(file: Path, leading: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> None:
    widest_first = sorted(rows, key=len, reverse=True)
    write_table(file, list(dict.fromkeys([*leading, *(key for row in widest_first for key in row)])), rows)
