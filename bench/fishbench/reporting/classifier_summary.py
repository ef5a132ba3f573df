"""A classifier's row as a short table."""

from fishbench.reporting.summary import aligned, number
from fishbench.runs.rows import Row

FIGURES = {
    "balanced_accuracy": "Balanced accuracy",
    "auc": "AUC",
    "accuracy": "Accuracy",
    "precision": "Precision",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "f1": "F1",
}


def with_interval(row: Row, key: str) -> str:
    low, high = row.get(f"ci_low_{key}"), row.get(f"ci_high_{key}")
    return number(row.get(key)) + ("" if low is None else f" [{low:.2f}, {high:.2f}]")


def classifier_summary(row: Row) -> str:
    is_paper = row["protocol"] == "paper"
    scenes = "scenes that it also trained on, as in the paper" if is_paper else "unseen scenes"
    variants = [f"{key.removeprefix('accuracy_')} {row[key]:.0%}" for key in row if key.startswith("accuracy_")]
    return "\n".join(
        [
            row["run"],
            f"On {row['test_images']} images of {row['test_scenes']} {scenes}. Positive class: {row['positive']}.",
            "",
            aligned([[title, with_interval(row, key)] for key, title in FIGURES.items()]),
            "Brackets hold 95% intervals over scenes.",
            f"Right answers: {', '.join(variants)}",
            "",
            f"Next: bench classify predict {row['run']} FOLDER",
        ]
    )
