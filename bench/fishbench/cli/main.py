"""Parse the command line, call the command, and turn its outcome into output and an exit status."""

import argparse
import atexit
import gc
import json
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from typing import Any

from fishbench import RunFailed
from fishbench.cli import commands
from fishbench.cli.options import Parser, add_flags
from fishbench.errors import BAD_INPUT, explain
from fishbench_adapters.classifiers.models import CLASSIFIERS

_DONE, _FAILED, _BAD_INPUT, _INTERRUPTED = 0, 1, 2, 130
_RUN = "a run's name, a part of it that no other has, or its folder"
_RUN_FLAGS = (
    "ood data ood-source ood-test ood-pick branch update weights classes group-by resplit epochs patience imgsz batch "
    "lr seed threshold nms-iou max-det no-amp device cache-gb results json"
)


def build_parser() -> Parser:
    parser = Parser(prog="bench", description="Does your fish detector see fish that are not there?")
    top = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add(group: Any, name: str, command: Callable[..., commands.Outcome], purpose: str) -> Parser:
        child = group.add_parser(
            name, help=purpose, description=purpose, argument_default=argparse.SUPPRESS, allow_abbrev=False
        )
        child.set_defaults(command=command)
        return child

    add_flags(
        add(top, "demo", commands.demo, "the whole job on synthetic images, with no network"),
        optional="device results json",
    )
    add_flags(
        add(top, "run", commands.run, "train a detector, then measure its mAP and false positives"),
        required="model",
        optional=_RUN_FLAGS,
    )
    sweep = add(top, "sweep", commands.sweep, "make every run of a study, going on from where it stopped")
    sweep.add_argument("plans", metavar="e1|e2|e3|FILE.toml", nargs="+", help="presets or sweep files")
    add_flags(sweep, optional=f"models fractions sources picks seeds dry-run workers address model {_RUN_FLAGS}")
    add_flags(
        add(top, "audit", commands.audit, "measure a checkpoint that was trained elsewhere, with no training"),
        required="model weights",
        optional="data ood-source ood-test classes group-by resplit imgsz threshold nms-iou max-det no-amp device "
        "results json",
        ood_source={"help": "a folder that other runs mix in, to test on the same part of it as they do"},
        weights={"help": "an ultralytics .pt, a torchvision state dict, an mmdet .pth, or a run"},
        data={"help": "labelled frames; without them, only false-positive rates are measured"},
        imgsz={"help": "longer side of the input (default: what the checkpoint records, else the model's own)"},
    )
    add_flags(
        add(top, "score", commands.score, "score predictions made elsewhere"),
        required="data predictions",
        optional="split classes masks first-id group-by threshold max-det json",
        data={"help": "the labelled frames, or a COCO file alone"},
    )
    add_flags(
        add(top, "leaderboard", commands.leaderboard, "write the CSV of runs and the ranked summary"),
        optional="threshold results json",
        threshold={"help": "rescore at this threshold (default: each run's own)"},
    )
    add_flags(
        add(top, "report", commands.report, "write one offline page with the answer and its figures"),
        optional="max-fpr results json",
        max_fpr={"help": "the share of fish-free images that may show a false fish (default: 0.05)"},
    )
    inspect = add(top, "inspect", commands.inspect, "see the false positives in FiftyOne, and tag images")
    inspect.add_argument("runs", metavar="RUN", nargs="+", help=_RUN)
    add_flags(inspect, optional="port no-browser results json")
    given_threshold = {"help": "score from which a detection counts (default: the best F1 on validation)"}
    predict = add(top, "predict", commands.predict, "detect fish in images or videos")
    export = add(top, "export", commands.export, "write a detector as ONNX and as its library's own checkpoint")
    add_flags(predict, optional="max-fpr threshold annotate out device results json", threshold=given_threshold)
    add_flags(export, optional="max-fpr threshold out results json", threshold=given_threshold)

    classify = top.add_parser("classify", help="tell raw from enhanced images").add_subparsers(
        metavar="ACTION", required=True
    )
    add_flags(
        add(classify, "train", commands.classify_train, "train a classifier and score it on unseen scenes"),
        optional="data model folds protocol leave-out test-data positive frozen epochs patience imgsz batch lr seed "
        "no-amp device cache-gb results json",
        data={"help": "a folder with a folder per class (default: u45)", "action": "store"},
        model={"help": f"{', '.join(spec.name for spec in CLASSIFIERS)} (default: the first)"},
        batch={"help": "images per step (default: 32)"},
        seed={"help": "for the folds, weights and order (default: 0)"},
        epochs={"help": "the most passes over the training images (default: the model's own)"},
        patience={"help": "stop after this many epochs with no gain on validation scenes (default: the model's own)"},
        imgsz={"help": "side of the square input (default: the model's own)"},
    )
    label = add(classify, "predict", commands.classify_predict, "label images or a video's frames")
    add_flags(label, optional="copy out device results json")
    for child in (predict, export, label):
        child.add_argument("run", metavar="RUN", help=_RUN)
    for child in (predict, label):
        child.add_argument("input", metavar="INPUT", help="an image, a video or a folder of them")
    add_flags(add(top, "models", commands.models, "list the models"), optional="json")

    data = top.add_parser("data", help="list, get or check datasets").add_subparsers(metavar="ACTION", required=True)
    add_flags(add(data, "list", commands.data_list, "list the named datasets"), optional="json")
    get = add(data, "get", commands.data_get, "download a named dataset")
    get.add_argument("name", metavar="NAME")
    add_flags(get, optional="json")
    check = add(data, "check", commands.data_check, "count a dataset's contents, and list its problems and leaks")
    check.add_argument("data", metavar="NAME|PATH", nargs="+", help="one dataset, or several to join")
    add_flags(check, optional="group-by resplit results json", results={"help": "where the contact sheet goes"})
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    as_json = False
    if arguments is None:
        # The libraries make a million lasting objects. Walking them, on import and at exit, takes over a second.
        gc.set_threshold(20_000)
        atexit.register(gc.freeze)
    try:
        options = vars(build_parser().parse_args((sys.argv[1:] if arguments is None else arguments) or ["--help"]))
        command, as_json = options.pop("command"), options.pop("json", False)
        with redirect_stdout(sys.stderr):  # whatever a library prints is not the result
            result, text = command(**options)
    except BAD_INPUT as error:
        return _complain(explain(error), _BAD_INPUT)
    except RunFailed as error:
        if as_json:
            print(json.dumps(error.row))
        return _complain(str(error), _FAILED)
    except KeyboardInterrupt:
        return _complain("Interrupted. The same command goes on from here.", _INTERRUPTED)
    try:
        print(json.dumps(result) if as_json else text, flush=True)
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if result.get("failures"):
        return _BAD_INPUT if result["dry_run"] else _FAILED
    return _DONE if result.get("usable", True) else _BAD_INPUT


def _complain(message: str, status: int) -> int:
    print("bench:", *message.splitlines(), file=sys.stderr)
    return status
