"""Each command calls one public function and returns its result twice: for --json, and for a person."""

from pathlib import Path
from typing import Any

import fishbench
from fishbench.reporting.summary import aligned, number, summary
from fishbench.runs.settings import Settings

Outcome = tuple[dict[str, Any], str]


def run(**options: Any) -> Outcome:
    return _with_summary(fishbench.run(**options), options)


def audit(**options: Any) -> Outcome:
    return _with_summary(fishbench.audit(**options), options)


def _with_summary(row: dict[str, Any], options: dict[str, Any]) -> Outcome:
    leaderboard = Path(options.get("results", Settings.results)) / "leaderboard.csv"
    return row, f"\n{summary(row)}\nEvery run's row is in {leaderboard}"


def score(**options: Any) -> Outcome:
    scores = fishbench.score(**options)
    names = {"map": "mAP", "map50": "mAP50", "mask_map": "Mask mAP", "mask_map50": "Mask mAP50"}
    lines = [[label, number(scores[key], ".4f")] for key, label in names.items() if key in scores]
    at = f"at {scores['threshold']:g}"
    lines += [[f"{key.title()} {at}", number(scores[key], ".1%")] for key in ("precision", "recall")]
    if scores["images_empty"]:
        lines.append(
            [f"Empty frames with a false fish {at}", f"{scores['fp_images_empty']} of {scores['images_empty']}"]
        )
    heading = "{images} images ({split}), {boxes} boxes, {detections} detections".format(**scores)
    return scores, f"{heading}\n{aligned(lines)}"


def demo(**options: Any) -> Outcome:
    from fishbench.demo.job import comparison

    rows = fishbench.run_demo(**options)
    return {"synthetic": True, "runs": rows}, f"\n{comparison(rows)}"


def models() -> Outcome:
    rows: list[dict[str, Any]] = [
        {
            "model": spec.name,
            "family": spec.family,
            "imgsz": spec.imgsz,
            "lr": spec.recipe.lr,
            "masks": spec.masks,
            "weights": ["pretrained"] * bool(spec.weights_url) + ["backbone"] * bool(spec.backbone) + ["none"],
        }
        for spec in fishbench.models()
    ]
    lines = [[row["model"], row["family"], f"{row['imgsz']} px", ", ".join(row["weights"])] for row in rows]
    return {"models": rows}, aligned([["Model", "Family", "Input", "Weights"], *lines])


def data_list() -> Outcome:
    rows = fishbench.list_data()
    lines = [[row[key] for key in ("name", "state", "size", "about")] for row in rows]
    credits = [f"{row['name']}: {row['credit']}. Licence: {row['licence']}." for row in rows]
    table = aligned([["Name", "State", "Size", "About"], *lines])
    return {"datasets": rows}, "\n".join([table, "", *credits, "", f"They live in {Path(rows[0]['folder']).parent}"])


def data_get(name: str) -> Outcome:
    folder = fishbench.get_data(name)
    return {"name": folder.name, "folder": str(folder)}, f"{folder.name} is in {folder}"


def data_check(**options: Any) -> Outcome:
    from fishbench.reporting.data_summary import data_summary

    report = fishbench.check_data(**options)
    return report, data_summary(report)
