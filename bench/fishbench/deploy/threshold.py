"""The threshold that a run is deployed at, and what was measured there."""

from typing import Any

from fishbench.console import stderr
from fishbench.errors import UsageError
from fishbench.reporting.advice import too_few
from fishbench.runs.folder import Record, RunFolder
from fishbench.runs.records import find_run
from fishbench.runs.rescoring import at_threshold, has_detections, read_tradeoffs
from fishbench.runs.rows import is_classifier
from fishbench.runs.settings import Place, checked_number
from fishbench.scoring.tradeoff import THRESHOLDS


def find_detector(run: Place, results: Place) -> tuple[RunFolder, Record]:
    folder, record = find_run(run, results)
    if is_classifier(record):
        raise UsageError(
            f"{folder.path.name} is a classifier, and this needs a detector. `bench classify predict` runs it."
        )
    return folder, record


def deployed_threshold(
    folder: RunFolder, record: Record, max_fpr: float | None, threshold: float | None
) -> tuple[float, str]:
    """The threshold, and how it was chosen."""
    if threshold is not None:
        if max_fpr is not None:
            raise UsageError("Give --threshold or --max-fpr, not both.")
        return checked_number("threshold", threshold), "as given"
    if max_fpr is None:
        if (best := record["scores"].get("threshold_f1")) is not None:
            return best, "the best F1 on the validation frames"
        return record["settings"]["threshold"], "the run's own, as it found no validation fish to choose by"
    budget, tradeoffs = checked_number("max_fpr", max_fpr), read_tradeoffs(folder)
    if not tradeoffs or not (val := tradeoffs["val"]).fooled.total:
        raise UsageError(
            f"{folder.path.name} has no fish-free validation images for --max-fpr. Give --threshold, or repeat its "
            "command with the --ood-test folder also as --ood-source."
        )
    at = val.fooled.first_within(budget)
    if not val.fooled.can_support(budget):
        stderr.print(f"Note: {too_few(val.fooled.total, budget)}")
    how = f"the lowest with a false fish in at most {100 * budget:g}% of {val.fooled.total} validation images"
    on_frames = f", where recall is {val.fish.shares[at]:.0%} and precision {val.precision[at]:.0%}"
    return float(THRESHOLDS[at]), how + on_frames * bool(val.fish.total)


def measured_at(threshold: float, folder: RunFolder, record: Record) -> dict[str, Any]:
    """The test scores at this threshold."""
    if not has_detections(folder, record):
        raise UsageError(f"{folder.path.name} has lost its detections. The same `bench run` makes them again.")
    scores = at_threshold(threshold, folder, record)["scores"]
    return {key: value for key, value in scores.items() if not {"f1", "r90"} & set(key.split("_"))}
