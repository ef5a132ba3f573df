"""A run's record as its leaderboard row."""

import hashlib
import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # `bench --help` imports this module, and must stay light
    from fishbench.runs.folder import Record

Row = Mapping[str, Any]

LEADING_COLUMNS = (
    "run", "status", "model", "data", "weights", "update", "ood", "ood_source", "ood_pick", "ood_images", "seed",
    "epochs", "imgsz", "batch", "lr", "map", "map50", "precision", "recall", "threshold",
    "fpr_coco", "fpr_voc", "fpr_imagenet", "fpr_empty", "train_seconds", "device",
)  # fmt: skip
CLASSIFIER_COLUMNS = (
    "run", "status", "model", "data", "test_data", "protocol", "left_out", "folds", "seed", "epochs", "imgsz", "batch",
    "lr", "frozen", "positive", "accuracy", "balanced_accuracy", "precision", "sensitivity", "specificity", "f1", "auc",
    "train_seconds", "device",
)  # fmt: skip


def is_classifier(record: "Record") -> bool:
    return record.get("task") == "classify"


def row_of(record: "Record") -> dict[str, Any]:
    if is_classifier(record):
        return _classifier_row(record)
    data, training = record["data"], record.get("training") or {}
    ood = record.get("ood", {})
    added, mixed = ood.get("added", {}), [ood.get("fingerprints", {}).get("val"), ood.get("tags")]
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
        "branch": "trunk" in record,
        "trunk": record.get("trunk"),
        "repair": "touch_up" in record.get("recipe", {}) and "trunk" not in record,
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
        "trainable_parameters": training.get("trainable_parameters"),
        "setup": _setup(record, [data.get("fingerprints"), sorted(added), mixed, record.get("labels")]),
        "error": record.get("error"),
    }


def _classifier_row(record: "Record") -> dict[str, Any]:
    data = record["data"]
    is_one_split = not record["settings"]["folds"] and data["fingerprint"] == data["test_fingerprint"]
    share = record["recipe"]["test_share"] if is_one_split else 1
    row = dict.fromkeys(CLASSIFIER_COLUMNS) | record["settings"] | record.get("scores", {})
    return row | {
        "run": record["run"],
        "status": record["status"],
        "data": data["name"],
        "test_data": data["test_name"],
        "train_seconds": (record.get("training") or {}).get("seconds"),
        "device": record.get("device"),
        "weights": record["weights"]["label"],
        "classes": "+".join(data["classes"]),
        "test_fingerprint": _digest([data["fingerprint"], data["test_fingerprint"], share]),
        "setup": _setup(record, data["fingerprint"]),
        "error": record.get("error"),
    }


def _setup(record: "Record", trained_on: object) -> str:
    """The same for runs that differ only in their seed."""
    passed_over = ("seed", "threshold", "group_by")  # some stored records hold the last; the fingerprints cover it
    settings = {key: value for key, value in record["settings"].items() if key not in passed_over}
    return _digest([settings, record.get("recipe"), record["weights"]["source"], trained_on])


def _digest(parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:10]


def sources_of(row: Row) -> list[str]:
    return [key.removeprefix("images_") for key, count in row.items() if key.startswith("images_") and count]
