"""The report's tables for detectors. Each is a heading row and then its rows, as text."""

from collections.abc import Sequence

from fishbench.reporting.advice import Candidate, describe
from fishbench.reporting.series import Series
from fishbench.runs.ranking import Setup
from fishbench.runs.rows import sources_of

Table = list[list[str]]

_CANDIDATES_SHOWN = 15


def cell(setup: Setup, column: str, form: str = ".1%") -> str:
    if not (estimate := setup.estimate(column)):
        return "-"
    interval = "" if estimate.low is None else f" [{estimate.low:{form}}, {estimate.high:{form}}]"
    return f"{estimate.mean:{form}}{interval}"


def candidate_table(ranked: Sequence[Candidate]) -> Table:
    rows = [
        [
            describe(each.setup.rows[0]),
            _budget(each.setup),
            str(len(each.seeds)),
            f"{each.val_recall:.1%}",
            f"{each.best.threshold:g}",
            f"{each.best.test_recall:.1%}",
            f"{each.best.test_precision:.1%}",
            f"{each.best.test_rate:.1%}",
        ]
        for each in ranked[:_CANDIDATES_SHOWN]
    ]
    tested = ["Test recall", "Test precision", "Test rate"]
    return [["Setup", "Training", "Seeds", "Validation recall", "Threshold", *tested], *rows]


def source_table(lines: Sequence[Series]) -> Table:
    """Source mixed in against source tested, at each line's highest share."""
    tested = sources_of(lines[0].last.rows[0]) if lines else []
    rows = [
        [
            line.label,
            setup["ood_source"] or "nothing",
            f"{setup['ood']:g}",
            cell(setup, "recall"),
            *(cell(setup, f"fpr_{name}") + " *" * bool(setup[f"mixed_{name}"]) for name in tested),
        ]
        for line in lines
        for setup in (*line.setups[:1], *line.setups[1:][-1:])
    ]
    return [["Model", "Mixed in", "OOD share", "Recall", *tested], *rows]


def update_table(setups: Sequence[Setup]) -> Table:
    """Full beside bias-only training, for each model and share that has both."""

    def pairing(setup: Setup) -> tuple[str, float, str]:
        return setup["model"], setup["ood"], setup["ood_source"] or ""

    trained = [setup for setup in setups if setup["ood"] is not None and setup["ood_pick"] == "random"]
    both = {pairing(each) for each in trained if each["update"] == "all"}
    both &= {pairing(each) for each in trained if each["update"] != "all"}
    rows = [
        [
            setup["model"],
            f"{setup['ood']:g} {setup['ood_source'] or ''}",
            setup["update"],
            _budget(setup),
            cell(setup, "map50", ".3f"),
            cell(setup, "recall"),
            cell(setup, "mean_fpr"),
            f"{setup['trainable_parameters']:,}",
            f"{setup['train_seconds'] / setup['epochs_trained']:.1f} on {setup['device']}",
        ]
        for setup in sorted(trained, key=lambda each: (pairing(each), each["update"]))
        if pairing(setup) in both
    ]
    return [
        ["Model", "OOD", "Update", "Training", "mAP50", "Recall", "Mean rate", "Trained", "Seconds an epoch"],
        *rows,
    ]


def _budget(setup: Setup) -> str:
    epochs = f"{setup['epochs']} epochs, " if setup["epochs"] else ""
    start = "scratch" if setup["weights"] == "none" else setup["weights"]
    return f"{epochs}{setup['imgsz']} px, from {start}" + ", branched" * setup["branch"]
