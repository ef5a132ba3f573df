"""A run's row as a short table, with what to try next."""

from collections.abc import Sequence

from fishbench.runs.rows import Row, sources_of
from fishbench.scoring.protocol import EMPTY_FRAMES, NAMED_SOURCES

_THRESHOLDS = {"": "fixed", "_f1": "best F1", "_r90": "90% recall"}
_GOOD_RATE = 0.01
_USEFUL_RECALL = 0.5


def aligned(lines: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def number(value: float | None, form: str = ".3f") -> str:
    return "-" if value is None else format(value, form)


def summary(row: Row) -> str:
    heading = [row["run"]]
    if row["map"] is not None:
        masks = f", mask mAP {row['mask_map']:.3f}, mask mAP50 {row['mask_map50']:.3f}" if "mask_map" in row else ""
        heading.append(f"On {row['test_images']} test frames: mAP {row['map']:.3f}, mAP50 {row['map50']:.3f}{masks}")
    shown = [at for at in _THRESHOLDS if f"threshold{at}" in row]
    lines = [["Threshold", *(f"{number(row[f'threshold{at}'], '.3g')} ({_THRESHOLDS[at]})" for at in shown)]]
    if row["map"] is not None:
        lines += [[name.title(), *(number(row[name + at], ".1%") for at in shown)] for name in ("precision", "recall")]
    lines.append(["False fish in", *([""] * len(shown))])
    for name in sources_of(row):
        suffix = " frames" if name == EMPTY_FRAMES else "*" if row[f"mixed_{name}"] else ""
        label = f"  {row[f'images_{name}']} {name}{suffix}"
        lines.append([label, *(_rate(row, at, name) for at in shown)])
    legend = "Brackets hold 95% intervals." + (
        " * Other images of this source were trained on." if row["ood_source"] else ""
    )
    return "\n".join([*heading, "", aligned(lines), legend, "", f"Next: {advice(row)}"])


def advice(row: Row) -> str:
    if row["recall"] is not None and row["recall"] < _USEFUL_RECALL:
        start = ", or start from --weights pretrained" if row["weights"] == "none" else ""
        return (
            f"it finds {row['recall']:.0%} of the fish, so its false-positive rates say little. "
            f"Train for more --epochs or at a larger --imgsz{start}."
        )
    rates = {name: row[f"fpr_{name}"] for name in sources_of(row)}
    worst = max(rates, key=lambda name: rates[name], default=None)
    if worst is None or rates[worst] <= _GOOD_RATE:
        return "false positives are rare here. Test on your own fish-free footage with --ood-test FOLDER."
    found = f"it sees fish in {rates[worst]:.0%} of the {worst} {'frames' if worst == EMPTY_FRAMES else 'images'}."
    if worst == EMPTY_FRAMES:
        return f"{found} Check them for unlabelled fish, then mix in empty-tank footage with --ood-source FOLDER."
    if not row["ood"] and worst not in NAMED_SOURCES:  # otherwise only one of the two rows would test it whole
        return f"{found} Give them as --ood-source, both here and to `bench run --ood 0.3`, and compare the two rows."
    if not row["ood"]:
        return f"{found} Train with `bench run --ood 0.3` to add fish-free images, and compare the two rows."
    if not row[f"mixed_{worst}"]:
        return f"{found} Mix that source in with --ood-source."
    more = f"Try --ood {min(row['ood'] + 0.2, 1):.2g}" if row["ood"] < 1 else "Try more --epochs"
    return f"{found} {more}, or a higher --threshold, which rescores without training."


def _rate(row: Row, at: str, source: str) -> str:
    rate, low, high = (row[f"{column}{at}_{source}"] for column in ("fpr", "ci_low", "ci_high"))
    return "-" if rate is None else f"{rate:.1%} [{100 * low:.1f}, {100 * high:.1f}]"
