"""Each command calls one public function and returns its result twice: for --json, and for a person."""

from pathlib import Path
from typing import Any

import fishbench
from fishbench.reporting.classifier_summary import classifier_summary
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


def sweep(**options: Any) -> Outcome:
    result = fishbench.sweep(**options)
    runs, failures = result["runs"], result["failures"]
    lines = [aligned([["Run", "State"], *([run["run"], run["status"]] for run in runs)]), ""]
    if failures:
        lines.append(f"{len(failures)} of {len(runs)} runs {'cannot be made' if result['dry_run'] else 'failed'}:")
        lines += [f"  {run['run']}: {run['error']}" for run in failures]
    elif result["dry_run"]:
        lines.append(f"{len(runs)} runs, each with its data, weights and OOD images.")
    else:
        lines.append(f"All {len(runs)} runs are done. Next: `bench leaderboard` and `bench report`.")
    return result, "\n".join(lines)


def leaderboard(**options: Any) -> Outcome:
    tables = fishbench.leaderboard(**options)
    shown = {
        "summary": "group rank model data update ood ood_pick branch repair imgsz seeds map50 recall mean_fpr "
        "robust_map",
        "classifier_summary": "group rank model data test_data protocol left_out imgsz seeds balanced_accuracy auc",
    }
    parts = [
        aligned([columns.split(), *([_short(row.get(key)) for key in columns.split()] for row in tables[name])])
        for name, columns in shown.items()
        if tables[name]
    ]
    return tables, "\n\n".join([*parts, f"The CSV files are in {options.get('results', Settings.results)}"])


def _short(value: object) -> str:
    return "-" if value is None else f"{value:.3g}" if isinstance(value, float) else str(value)


def report(**options: Any) -> Outcome:
    result = fishbench.report(**options)
    answers = [f"{title}\n{answer}" for title, answer in result["answers"].items()]
    return result, "\n\n".join([*answers, f"The report is {result['report']}, with its figures beside it."])


def inspect(**options: Any) -> Outcome:
    result = fishbench.inspect(**options)
    return result, f"{result['tagged']} images have tags, which are kept in {result['tags']}"


def predict(**options: Any) -> Outcome:
    result = fishbench.predict(**options)
    text = (
        "Frames with fish: {frames_with_fish} of {frames}. Detections: {detections}.\n"
        "The threshold is {threshold:.3g}: {threshold_is}.\nThe files are in {folder}"
    )
    return result, text.format(**result) + _unreadable(result)


def _unreadable(result: dict[str, Any]) -> str:
    return f"\n{len(result['unreadable'])} files could not be read to their end." if result["unreadable"] else ""


def export(**options: Any) -> Outcome:
    result = fishbench.export(**options)
    checks = [
        f"{file}: {check['matched']} of {check['detections']} detections reproduced"
        for file, check in result["checks"].items()
    ]
    threshold = "The threshold is {threshold:.3g}: {threshold_is}.".format(**result)
    return result, "\n".join([*checks, threshold, f"They are in {result['folder']}; model.json says how to use them."])


def classify_train(**options: Any) -> Outcome:
    row = fishbench.train_classifier(**options)
    return row, f"\n{classifier_summary(row)}"


def classify_predict(**options: Any) -> Outcome:
    result = fishbench.classify(**options)
    counts = ", ".join(f"{count} {name}" for name, count in result["counts"].items())
    return result, f"{counts}. The labels are in {result['csv']}{_unreadable(result)}"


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
    credits = [f"{row['name']}: {row['credit'].removesuffix('.')}. Licence: {row['licence']}." for row in rows]
    table = aligned([["Name", "State", "Size", "About"], *lines])
    return {"datasets": rows}, "\n".join([table, "", *credits, "", f"They live in {Path(rows[0]['folder']).parent}"])


def data_get(name: str) -> Outcome:
    folder = fishbench.get_data(name)
    return {"name": folder.name, "folder": str(folder)}, f"{folder.name} is in {folder}"


def data_check(**options: Any) -> Outcome:
    from fishbench.reporting.data_summary import data_summary

    report = fishbench.check_data(**options)
    return report, data_summary(report)
