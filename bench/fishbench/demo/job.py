"""`bench demo`: train with and without OOD images, with no network and no GPU."""

from pathlib import Path
from typing import Any

from fishbench.console import stderr
from fishbench.demo.scenes import SIDE, draw_data
from fishbench.reporting.summary import aligned, number
from fishbench.runs.runner import run
from fishbench.runs.settings import Place

_MODEL = "yolov8n"
_OOD_SHARES = (0.0, 0.3)


def run_demo(results: Place = "results", device: str | None = None) -> list[dict[str, Any]]:
    """The rows of the two runs. They live in the demo folder of `results`, apart from the real leaderboard."""
    folder = Path(results).expanduser() / "demo"
    stderr.print(f"Drawing a synthetic tank and synthetic clutter in {folder}")
    tank, clutter = draw_data(folder / "data")
    common = {"data": tank, "ood_source": clutter, "ood_test": clutter, "results": folder, "device": device}
    return [run(_MODEL, ood=ood, weights="none", epochs=24, imgsz=SIDE, batch=8, **common) for ood in _OOD_SHARES]


def comparison(rows: list[dict[str, Any]]) -> str:
    lines = [["OOD images added", "mAP50", "Recall", "Clutter images with a false fish"]]
    for row in rows:
        rate, count, total = (row[f"{column}_synthetic-clutter"] for column in ("fpr", "fp_images", "images"))
        added = f"{row['ood_images']} (--ood {row['ood']:g})"
        lines.append([added, number(row["map50"]), number(row["recall"], ".1%"), f"{rate:.1%} ({count} of {total})"])
    return "\n".join(
        [
            f"{_MODEL} on SYNTHETIC data: these figures show the method, and say nothing about real fish.",
            "",
            aligned(lines),
            "",
            "Next, on your own frames: bench run --model yolov8l --ood 0.3 --data FOLDER",
        ]
    )
