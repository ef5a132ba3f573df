"""The flags. Their defaults live with the Python functions, so a flag that is not given is not passed."""

import argparse
from collections.abc import Callable
from typing import Any, NoReturn

from fishbench.classifier.settings import PROTOCOLS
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


def _listed(help: str, metavar: str, kind: Callable[[str], Any] = str) -> dict[str, Any]:
    """A flag whose values are separated by spaces or commas."""

    class Extend(argparse.Action):
        def __call__(self, parser: Any, namespace: Any, words: Any, option: str | None = None) -> None:
            try:
                values = [kind(each.strip()) for word in words for each in word.split(",") if each.strip()]
            except (ValueError, argparse.ArgumentTypeError):
                parser.error(f"{option} takes numbers, not '{' '.join(words)}'")
            setattr(namespace, self.dest, [*getattr(namespace, self.dest, []), *values])

    return _flag(help, metavar, nargs="+", action=Extend)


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
    "branch": _flag("train --ood 0 once, and go on from it for a tenth of the epochs", action="store_true"),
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
    "models": _listed("the models to run", "M"),
    "fractions": _listed("the OOD shares to run", "F", _fraction),
    "sources": _listed("the sources to mix in, one at a time; coco+voc mixes two", "NAME|PATH"),
    "picks": _listed("the ways of choosing OOD images to run", "PICK"),
    "seeds": _listed("the seeds to run", "N", int),
    "dry-run": _flag("list the runs and check their data and weights; train nothing", action="store_true"),
    "workers": _flag("runs at a time, on Ray; more than there are GPUs makes them share", "N", type=int),
    "address": _flag("a Ray cluster whose machines share this folder", "HOST:PORT"),
    "max-fpr": _flag("the share of fish-free images that may show a false fish", "X", type=_fraction),
    "annotate": _flag("also write the pictures or video with the detections drawn", action="store_true"),
    "out": _flag("a new or empty folder for the output (default: one under --results)", "DIR"),
    "port": _flag("the App's port on this machine (default: 5151, or a free one)", "N", type=int),
    "no-browser": _flag("only print the App's address", dest="browser", action="store_false"),
    "folds": _flag("test on every scene, in this many folds, then train on all", "K", type=int),
    "protocol": _flag("paper augments before it splits, which leaks scenes (default: scene)", choices=PROTOCOLS),
    "leave-out": _flag("an algorithm's folder to test on but never train on", "NAME"),
    "test-data": _flag("test on the whole of this other set", "NAME|PATH"),
    "positive": _flag("the class that precision and sensitivity are about (default: the last)", "NAME"),
    "frozen": _flag("how many of the network's first stages do not train (default: the model's own)", "N", type=int),
    "copy": _flag("also copy each image into a folder for its class", action="store_true"),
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
        parser.add_argument(
            f"--{name}", required=name in required.split(), **flag | changes.get(name.replace("-", "_"), {})
        )
