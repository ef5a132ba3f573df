"""Parse the command line, call the command, and turn its outcome into output and an exit status."""

import argparse
import json
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from typing import Any

from fishbench import DataError, ModelError, RunFailed, UsageError
from fishbench.cli import commands
from fishbench.cli.options import Parser, add_flags
from fishbench.errors import explain_os_error

_DONE, _FAILED, _BAD_INPUT, _INTERRUPTED = 0, 1, 2, 130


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
        optional="ood data ood-source ood-test ood-pick update weights classes group-by resplit epochs patience imgsz "
        "batch lr seed threshold nms-iou max-det no-amp device cache-gb results json",
    )
    add_flags(
        add(top, "audit", commands.audit, "measure a checkpoint that was trained elsewhere, with no training"),
        required="model weights",
        optional="data ood-test classes group-by resplit imgsz threshold nms-iou max-det no-amp device results json",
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
    try:
        options = vars(build_parser().parse_args((sys.argv[1:] if arguments is None else arguments) or ["--help"]))
        command, as_json = options.pop("command"), options.pop("json", False)
        with redirect_stdout(sys.stderr):  # whatever a library prints is not the result
            result, text = command(**options)
    except (UsageError, DataError, ModelError) as error:
        return _complain(str(error), _BAD_INPUT)
    except OSError as error:
        return _complain(explain_os_error(error), _BAD_INPUT)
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
    return _DONE if result.get("usable", True) else _BAD_INPUT


def _complain(message: str, status: int) -> int:
    print("bench:", *message.splitlines(), file=sys.stderr)
    return status
