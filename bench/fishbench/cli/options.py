"""The flags. Their defaults live with the Python functions, so a flag that is not given is not passed."""

import argparse
from typing import Any, NoReturn

from fishbench.errors import UsageError
from fishbench.runs.settings import OOD_PICKS, UPDATES, Settings


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")


def _fraction(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is not a number; write a fraction, such as 0.3 for 30%") from None


def _flag(help: str, metavar: str | None = None, **how: Any) -> dict[str, Any]:
    return {"help": help, **({"metavar": metavar} if metavar else {}), **how}


_FLAGS = {
    "model": _flag("a name from `bench models`", "M"),
    "ood": _flag("fish-free images to add, as a fraction of the training frames", "F", type=_fraction),
    "data": _flag("labelled frames; repeat to join sets", "NAME|PATH", action="append"),
    "ood-source": _flag(
        "fish-free images to mix in; repeatable (default: coco, voc, imagenet)", "NAME|PATH", action="append"
    ),
    "ood-test": _flag(
        "fish-free images to test on; repeatable (default: coco, voc, imagenet)", "NAME|PATH", action="append"
    ),
    "ood-pick": _flag("how the added images are chosen", choices=OOD_PICKS),
    "update": _flag("which parameters train", choices=UPDATES),
    "weights": _flag("pretrained, backbone, none, a checkpoint file or a run", "W"),
    "classes": _flag("keep only this class; repeatable", "NAME", action="append"),
    "group-by": _flag("what stays together when splitting: folder, image or a regular expression", "RULE"),
    "resplit": _flag("ignore the data's own splits and cut new ones", action="store_true"),
    "epochs": _flag("passes over the training images", "N", type=int),
    "patience": _flag("stop after this many epochs with no better validation mAP; 0 never stops", "N", type=int),
    "imgsz": _flag("longer side of the input in pixels (default: the model's own)", "N", type=int),
    "batch": _flag("images per step", "N", type=int),
    "lr": _flag("peak learning rate (default: the model's recipe)", "X", type=float),
    "seed": _flag("for weights, order, augmentation and the OOD draw", "N", type=int),
    "threshold": _flag("score from which a detection counts", "X", type=_fraction),
    "nms-iou": _flag("overlap above which the weaker of two boxes is dropped", "X", type=_fraction),
    "max-det": _flag("detections per image (default: 300, more for dense schools)", "N", type=int),
    "no-amp": _flag("compute in float32 even where half precision is faster", dest="amp", action="store_false"),
    "device": _flag("cpu, mps, cuda or cuda:N (default: the best there is)", "D"),
    "cache-gb": _flag("memory for decoded training images", "X", type=float),
    "results": _flag("where runs and the leaderboard go", "DIR"),
    "predictions": _flag("a COCO results file", "FILE"),
    "split": _flag("test, val, train or all (default: test, or all where the data has no splits)", "S"),
    "first-id": _flag("the first class's category_id, where the rows leave it in doubt", type=int, choices=(0, 1)),
    "masks": _flag("score the masks too", action="store_true"),
    "json": _flag("print one JSON object instead of a table", action="store_true"),
}


def add_flags(
    parser: argparse.ArgumentParser, required: str = "", optional: str = "", **changes: dict[str, Any]
) -> None:
    """Add the flags named in two space-separated lists. `changes` adapts a flag to this command."""
    for name in (*required.split(), *optional.split()):
        flag, default = dict(_FLAGS[name]), getattr(Settings, name.replace("-", "_"), None)
        if type(default) in (str, int, float) and name in optional.split():
            flag["help"] += f" (default: {default})"
        parser.add_argument(f"--{name}", required=name in required.split(), **flag | changes.get(name, {}))
