import json
import subprocess
import sys

import pytest

from fishbench.cli.main import main
from support.commands import flags, leaderboard
from support.datasets import noise_folder


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": "yolov8q"}, "Did you mean yolov8"),
        ({"ood": -0.1}, "from 0 to 1"),
        ({"ood": "nan"}, "from 0 to 1"),
        ({"ood": "lots"}, "such as 0.3"),
        ({"ood": 30}, "write --ood 0.3"),
        ({"ood": 0.01}, "would add no image"),
        ({"epochs": 0}, "--epochs must be"),
        ({"imgsz": 100}, "Try 96"),
        ({"data": "no/such/folder"}, "no/such/folder: no such folder"),
        ({"data": "reef"}, "Log in to Roboflow"),
        ({"ood_test": "coco"}, "Cannot download"),
        ({"weights": "pretrained"}, "--weights none to train from scratch"),
        ({"weights": "backbone"}, "has no backbone weights"),
        ({"weights": "best.pt"}, "no such checkpoint"),
        ({"update": "bias"}, "cannot learn from --weights none"),
        ({"classes": "shark"}, "Choose from: fish"),
        ({"device": "cuda:99"}, "Choose from"),
        ({"colour": "red"}, "--help"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(change, message, small, tmp_path, capsys):
    options = small | {"model": "yolov8n", "weights": "none", "results": tmp_path / "results"} | change
    assert main(["run", *flags(options), "--json"]) == 2
    output = capsys.readouterr()
    assert message in output.err and output.err.count("\n") == 1 and not output.out
    assert not (tmp_path / "results").exists()


def test_too_few_ood_images(small, tmp_path, capsys):
    options = small | {"model": "yolov8n", "ood": 1, "ood_source": noise_folder(tmp_path / "few", 3)}
    assert main(["run", *flags(options | {"results": tmp_path / "results"})]) == 2
    assert "few must supply 5 of the 5" in capsys.readouterr().err


def test_results_never_go_inside_a_dataset(small, capsys):
    assert main(["run", *flags(small | {"model": "yolov8n", "results": small["data"] / "results"})]) == 2
    assert main(["data", "check", str(small["data"]), "--results", str(small["data"])]) == 2
    assert capsys.readouterr().err.count("would be written inside") == 2


@pytest.mark.parametrize("arguments", [["--help"], ["run", "--help"], ["models"]])
def test_help_and_models_load_no_heavy_library(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "fishbench", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.stdout and "argparse" in loaded and not loaded & {"torch", "numpy", "ultralytics", "cv2"}


def test_the_demo_shows_the_difference_and_stays_off_the_leaderboard(tmp_path, capsys):
    assert main(["demo", "--results", str(tmp_path), "--device", "cpu", "--json"]) == 0
    without, with_ood = json.loads(capsys.readouterr().out)["runs"]
    assert min(without["map50"], with_ood["map50"]) > 0.7
    assert with_ood["fpr_synthetic-clutter"] < without["fpr_synthetic-clutter"] - 0.2  # it varies with the CPU
    assert [path.name for path in tmp_path.iterdir()] == ["demo"] and len(leaderboard(tmp_path / "demo")) == 2
    assert main(["demo", "--results", str(tmp_path)]) == 0
    assert "SYNTHETIC" in capsys.readouterr().out


def test_a_default_source_that_cannot_be_had_names_the_way_around(small, tmp_path, capsys):
    options = {key: value for key, value in small.items() if key != "ood_test"}
    assert main(["run", "--model=yolov8n", "--weights=none", *flags(options), f"--results={tmp_path}"]) == 2
    error = capsys.readouterr().err
    assert "BENCH_DATA" in error and "--ood-test" in error
