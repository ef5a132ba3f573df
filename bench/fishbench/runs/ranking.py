"""Runs that differ only in their seed as one setup, with intervals, ranked among those that were tested alike."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import mean, stdev
from typing import Any

from fishbench.runs.rows import Row, sources_of
from fishbench.scoring.protocol import EMPTY_FRAMES

SETUP_COLUMNS = (
    "model", "data", "weights", "update", "ood", "ood_source", "ood_pick", "branch", "repair", "epochs", "imgsz",
    "batch", "lr", "nms_iou", "threshold",
)  # fmt: skip


@dataclass(frozen=True)
class Estimate:
    mean: float
    low: float | None  # one seed gives no interval
    high: float | None

    @classmethod
    def over_seeds(cls, values: Sequence[float], highest: float = 1.0) -> "Estimate":
        """Student's 95% interval of the mean."""
        if len(values) < 2:
            return cls(values[0], None, None)
        from scipy.special import stdtrit  # slow to import, and most results have one seed

        centre = mean(values)
        margin = float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / math.sqrt(len(values))
        return cls(centre, max(centre - margin, 0.0), min(centre + margin, highest))


@dataclass(frozen=True)
class Setup:
    rows: Sequence[Row]

    def __getitem__(self, column: str) -> Any:
        return self.rows[0].get(column)

    def estimate(self, column: str) -> Estimate | None:
        """None if any seed lacks the figure: a mean of the others would flatter."""
        values = [row.get(column) for row in self.rows]
        highest = math.inf if column == "train_seconds" else 1.0
        return None if None in values else Estimate.over_seeds(values, highest)  # type: ignore[arg-type]


def ood_sources(row: Row) -> list[str]:
    return [name for name in sources_of(row) if name != EMPTY_FRAMES]


def with_means(row: Row) -> dict[str, Any]:
    """The row with its mean rate over the OOD sources, and the figure that it is ranked by."""
    means: dict[str, Any] = {}
    for column in ("fpr", "fpr_f1"):
        rates = [row.get(f"{column}_{name}") for name in ood_sources(row)]
        means[f"mean_{column}"] = mean(rates) if rates and None not in rates else None  # type: ignore[type-var]
    # At the best-F1 threshold and times mAP, because at a fixed one a model that finds nothing would win.
    known = row["map"] is not None and means["mean_fpr_f1"] is not None
    return {**row, **means, "robust_map": row["map"] * (1 - means["mean_fpr_f1"]) if known else None}


def grouped(rows: Iterable[Row], key: Any) -> list[list[Row]]:
    groups: dict[Any, list[Row]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return list(groups.values())


def cohorts(rows: Iterable[Row]) -> list[list[Setup]]:
    """Finished runs with the same test images and threshold, the largest group first, each with its best first."""
    found = []
    for alike in grouped((with_means(row) for row in rows if row["status"] == "done"), _tested_on):
        setups = [Setup(seeds) for seeds in grouped(alike, lambda row: row["setup"])]
        found.append(sorted(setups, key=_merit))
    return sorted(found, key=lambda setups: (-sum(len(setup.rows) for setup in setups), setups[0]["run"]))


def ranked_rows(rows: Iterable[Row]) -> list[dict[str, Any]]:
    table = []
    for number, setups in enumerate(cohorts(rows), 1):
        for rank, setup in enumerate(setups, 1):
            rates = [f"fpr_{name}" for name in sources_of(setup.rows[0])]
            figures = ["robust_map", "map", "map50", "mask_map", "precision", "recall", "mean_fpr", *rates]
            entry = {"group": number, "rank": rank if setup.estimate("robust_map") else None}
            entry |= {column: setup[column] for column in SETUP_COLUMNS} | {"seeds": len(setup.rows)}
            table.append(entry | estimate_columns(setup, [*figures, "recall_f1", "mean_fpr_f1", "train_seconds"]))
    return table


def classifier_cohorts(rows: Iterable[Row]) -> list[list[Setup]]:
    """The published protocol's rows come last, and never share a group with the others."""
    done = (row for row in rows if row["status"] == "done")
    found = [
        sorted(
            map(Setup, grouped(alike, lambda row: row["setup"])),
            key=lambda setup: -mean(row["balanced_accuracy"] for row in setup.rows),
        )
        for alike in grouped(
            done, lambda row: (row["protocol"], row["test_fingerprint"], row["folds"], row["left_out"])
        )
    ]
    return sorted(found, key=lambda setups: (setups[0]["protocol"] == "paper", -len(setups), setups[0]["run"]))


def ranked_classifiers(rows: Iterable[Row]) -> list[dict[str, Any]]:
    columns = ("model", "data", "test_data", "protocol", "left_out", "folds", "epochs", "imgsz", "frozen", "positive")
    figures = ("balanced_accuracy", "auc", "accuracy", "precision", "sensitivity", "specificity", "f1", "train_seconds")
    return [
        {"group": number, "rank": None if setup["protocol"] == "paper" else rank, "seeds": len(setup.rows)}
        | {column: setup[column] for column in columns}
        | estimate_columns(setup, figures)
        for number, setups in enumerate(classifier_cohorts(rows), 1)
        for rank, setup in enumerate(setups, 1)
    ]


def estimate_columns(setup: Setup, figures: Iterable[str]) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for figure in figures:
        if estimate := setup.estimate(figure):
            columns |= {figure: estimate.mean, f"low_{figure}": estimate.low, f"high_{figure}": estimate.high}
    return columns


def _tested_on(row: Row) -> tuple[Any, ...]:
    sources = [(name, row[f"edition_{name}"], row[f"images_{name}"]) for name in ood_sources(row)]
    return row["test_fingerprint"], row["threshold"], *sources


def _merit(setup: Setup) -> tuple[float, str]:
    estimate = setup.estimate("robust_map")
    return -estimate.mean if estimate else math.inf, setup["run"]
