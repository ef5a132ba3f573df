"""A row per run, derived from the runs' records alone."""

from pathlib import Path
from typing import Any

from filelock import FileLock

from fishbench.console import stderr
from fishbench.errors import UsageError
from fishbench.runs.folder import RECORD, Record, RunFolder, runs_folder, write_table
from fishbench.runs.settings import Place

LEADING_COLUMNS = (
    "run", "status", "model", "data", "weights", "update", "ood", "ood_source", "ood_pick", "ood_images", "seed",
    "epochs", "imgsz", "batch", "lr", "map", "map50", "precision", "recall", "threshold",
    "fpr_coco", "fpr_voc", "fpr_imagenet", "fpr_empty", "train_seconds", "device",
)  # fmt: skip


def row_of(record: Record) -> dict[str, Any]:
    data, training = record["data"], record.get("training") or {}
    added = record.get("ood", {}).get("added", {})
    row = dict.fromkeys(LEADING_COLUMNS) | {
        key: value for key, value in record["settings"].items() if key in LEADING_COLUMNS
    }
    row |= {
        "run": record["run"],
        "status": record["status"],
        "data": data.get("name"),
        "weights": record["weights"]["label"],
        "ood_source": "+".join(added) or None,
        "ood_images": sum(added.values()) if "ood" in record else None,
        "train_seconds": training.get("seconds"),
        "device": record.get("device"),
    }
    row |= record.get("scores", {})
    for name, source in record.get("sources", {}).items():
        row |= {f"{key}_{name}": source[key] for key in ("mixed", "fish_left_out", "edition")}
    return row | {
        "nms_iou": record["settings"]["nms_iou"],
        "max_det": record["settings"]["max_det"],
        "classes": "+".join(data.get("classes", ())) or None,
        "test_images": data.get("images", {}).get("test"),
        "test_fingerprint": data.get("fingerprints", {}).get("test"),
        "near_duplicate_share": data.get("near_duplicate_share"),
        "neighbour_share": data.get("neighbour_share"),
        "leaks_left_out": data.get("leaks_left_out"),
        "epochs_trained": training.get("epochs_trained"),
        "chosen_epoch": training.get("chosen_epoch"),
        "val_map": training.get("val_map"),
        "error": record.get("error"),
    }


def write_leaderboard(results: Place) -> Path:
    file = Path(results).expanduser() / "leaderboard.csv"
    with FileLock(file.with_name(".leaderboard.lock")):
        rows = []
        for stored in sorted(runs_folder(results).glob(f"*/{RECORD}")):
            try:
                record = RunFolder(stored.parent).read_record()
            except UsageError as error:
                stderr.print(f"Note: left off the leaderboard: {error}")
                continue
            if record and record["status"] != "running":
                rows.append(row_of(record))
        widest_first = sorted(rows, key=len, reverse=True)
        write_table(file, list(dict.fromkeys([*LEADING_COLUMNS, *(key for row in widest_first for key in row)])), rows)
    return file
