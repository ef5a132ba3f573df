"""The lines of the report's figures: setups that differ only in their OOD share."""

from collections.abc import Sequence
from dataclasses import dataclass

from fishbench.runs.ranking import Setup

_TRAINING = ("model", "update", "weights", "epochs", "imgsz", "batch", "lr", "data")


@dataclass(frozen=True)
class Series:
    label: str
    setups: Sequence[Setup]  # by rising OOD share

    @property
    def last(self) -> Setup:
        return self.setups[-1]


def training_of(setup: Setup) -> tuple[object, ...]:
    return tuple(setup[column] for column in _TRAINING)


def series_of(setups: Sequence[Setup]) -> list[Series]:
    """The run with no OOD images starts the line of every source and pick."""
    trained = sorted((each for each in setups if each["ood"] is not None), key=lambda each: (each["ood"], each["run"]))
    baselines = {training_of(each): each for each in trained if not each["ood"]}
    lines: dict[tuple[object, ...], list[Setup]] = {}
    for setup in trained:
        if setup["ood"]:
            start = [baselines[training_of(setup)]] if training_of(setup) in baselines else []
            mix = (setup["ood_source"], setup["ood_pick"], setup["branch"])
            lines.setdefault((*training_of(setup), *mix), start).append(setup)
    continued = {training_of(line[-1]) for line in lines.values()}
    every = [*lines.values(), *([each] for key, each in baselines.items() if key not in continued)]
    return sorted((Series(_label(line[-1], every), line) for line in every), key=lambda series: series.label)


def _label(setup: Setup, lines: Sequence[Sequence[Setup]]) -> str:
    """The model, and whatever tells this line from the model's others."""
    words = [
        setup["model"],
        *([setup["update"]] * (setup["update"] != "all")),
        *["hard"] * (setup["ood_pick"] == "hard"),
        *["repair"] * setup["repair"],
        *["branched"] * setup["branch"],
    ]
    siblings = [line[-1] for line in lines if all(line[-1][key] == setup[key] for key in ("model", "update"))]
    forms = {"ood_source": "{}", "imgsz": "{} px", "epochs": "{} ep", "weights": "from {:.24}", "lr": "lr {:g}"}
    for column, form in (forms | {"batch": "batch {}", "data": "{}"}).items():
        if len({each[column] for each in siblings} - {None}) > 1 and setup[column] is not None:
            words.append(form.format(setup[column]))
    return ", ".join(words)
