import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import fishbench
from fishbench.cli.main import main
from fishbench.runs.leaderboard import write_leaderboard
from fishbench.scoring.found import Predictions
from fishbench_datasets.locating import locate
from fishbench_datasets.ood import read_source
from support.commands import BENCH, flags, folder_of, leaderboard, record_of
from support.datasets import blob_scenes, noise_folder, snapshot, write_yolo
from support.stock_models import save_as_published, stock_model

FIXED_COLUMNS = (
    "run,status,model,data,weights,update,ood,ood_source,ood_pick,ood_images,seed,epochs,imgsz,batch,lr,map,map50,"
    "precision,recall,threshold,fpr_coco,fpr_voc,fpr_imagenet,fpr_empty,train_seconds,device"
)


@pytest.fixture
def options(small, tmp_path):
    return small | {"model": "yolov8n", "weights": "none", "ood": 0.4, "results": tmp_path / "results"}


def test_the_main_job_on_real_images(real_data, tmp_path, capsys):
    command = [
        "run",
        *flags({"model": "yolov8n", "ood": 0.3, "weights": "none", "epochs": 1, "imgsz": 64, "results": tmp_path}),
    ]
    assert main([*command, "--json"]) == 0
    row = json.loads(capsys.readouterr().out)
    assert (row["ood_images"], row["ood_source"], row["fish_left_out_imagenet"], row["images_empty"]) == (
        151,
        "coco+imagenet+voc",
        16,
        28,
    )
    assert record_of(tmp_path, row)["ood"]["added"] == {"coco": 51, "imagenet": 50, "voc": 50}
    assert main(command) == 0
    assert "Next:" in capsys.readouterr().out
    (line,) = leaderboard(tmp_path)
    assert list(line) == list(row) and ",".join(line).startswith(FIXED_COLUMNS)


def test_a_finished_run_returns_and_rescores_without_torch(options):
    before = snapshot(options["data"])
    row = fishbench.run(**options)
    script = "import sys; from fishbench.cli.main import main; assert not main(); assert 'torch' not in sys.modules"
    command = [sys.executable, "-c", script, "run", *flags(options), "--json"]
    assert json.loads(subprocess.check_output(command)) == row
    lower = json.loads(subprocess.check_output([*command, "--threshold", "0.001"]))
    assert (lower["run"], row["fpr_clutter"], lower["fpr_clutter"]) == (row["run"], 0, 1)
    assert [line["threshold"] for line in leaderboard(options["results"])] == ["0.001"]
    assert snapshot(options["data"]) == before


def test_a_run_is_known_by_content_and_not_by_names(options, tmp_path):
    first = fishbench.run(**options)["run"]
    moved = shutil.copytree(options["data"], tmp_path / "moved")
    assert fishbench.run(**options | {"data": moved, "model": "YOLOv8N", "lr": 0.001})["run"] == first
    stored = Predictions.load(next(options["results"].rglob("labelled*.npz")))
    assert all(Path(path).is_relative_to(moved) for path in stored.paths())
    (moved / "labels/train/train0.txt").write_text("0 0.5 0.5 0.2 0.2")
    others = {fishbench.run(**options | change)["run"] for change in ({"data": moved}, {"seed": 1})}
    assert len(others - {first}) == 2


def test_ood_zero_is_one_run_for_every_source(options, tmp_path):
    other = noise_folder(tmp_path / "other", 20)
    assert (
        fishbench.run(**options | {"ood": 0})["run"]
        == fishbench.run(**options | {"ood": 0.0, "ood_source": other})["run"]
    )


def test_more_sources_add_columns_and_no_training(options, tmp_path):
    first = fishbench.run(**options)
    trained_at = (folder_of(options["results"], first) / "model.safetensors").stat().st_mtime_ns
    second = fishbench.run(**options | {"ood_test": noise_folder(tmp_path / "farm" / "empty", 7)})
    assert (second["images_farm-empty"], second["mixed_farm-empty"], second["mixed_clutter"]) == (7, False, True)
    assert second["images_clutter"] == len(read_source(locate(str(options["ood_test"]))).part("test"))
    assert (folder_of(options["results"], second) / "model.safetensors").stat().st_mtime_ns == trained_at


def test_no_image_that_shaped_the_model_is_tested_on(options, tmp_path):
    copy = shutil.copytree(options["ood_source"], tmp_path / "copy")
    shutil.copy(options["data"] / "images/train/train0.png", copy)
    row = fishbench.run(**options | {"ood_test": copy})
    assert row["images_copy"] == 40 - row["ood_images"] - len(
        read_source(locate(str(options["ood_source"]))).part("val")
    )


def test_a_record_alone_keeps_its_row_and_trains_again(options):
    row = fishbench.run(**options)
    folder, table = folder_of(options["results"], row), (options["results"] / "leaderboard.csv").read_bytes()
    (folder / "model.safetensors").unlink()
    shutil.rmtree(folder / "detections")
    write_leaderboard(options["results"])
    assert (options["results"] / "leaderboard.csv").read_bytes() == table
    assert fishbench.run(**options)["map"] == row["map"] and (folder / "model.safetensors").exists()


def test_the_committed_leaderboard_derives_from_the_committed_records(tmp_path):
    results = Path(__file__).parents[2] / "results"
    shutil.copytree(
        results, tmp_path / "results", ignore=shutil.ignore_patterns("*.safetensors", "*.npz", "*.pt", "demo")
    )
    write_leaderboard(tmp_path / "results")
    for table in ("leaderboard", "summary", "classifier-leaderboard", "classifier-summary"):
        assert (tmp_path / f"results/{table}.csv").read_text() == (results / f"{table}.csv").read_text()


def test_a_run_killed_in_mid_epoch_ends_as_one_left_alone(drawn, tmp_path):
    tank, clutter = drawn
    options = {
        "model": "yolov8n",
        "weights": "none",
        "data": tank,
        "ood": 0.3,
        "ood_source": clutter,
        "ood_test": clutter,
    }
    options |= {"epochs": 5, "imgsz": 64, "device": "cpu"}
    with subprocess.Popen(
        [*BENCH, "run", *flags(options | {"results": tmp_path / "a"})], stderr=subprocess.PIPE
    ) as process:
        next(line for line in process.stderr if line.startswith(b"epoch 2/"))
        time.sleep(0.1)
        process.kill()
    assert not list(tmp_path.rglob("model.safetensors")) and list(tmp_path.rglob("state.pt"))
    resumed, alone = (fishbench.run(**options, results=tmp_path / name) for name in "ab")
    assert resumed | {"train_seconds": 0} == alone | {"train_seconds": 0}
    a, b = (Predictions.load(next((tmp_path / name).rglob("labelled*.npz"))).found for name in "ab")
    assert len(a[0].scores) and all((x.scores == y.scores).all() for x, y in zip(a, b, strict=True))
    assert not list(tmp_path.rglob("resume"))


def test_processes_share_a_results_folder(options):
    commands = [[*BENCH, "run", *flags(options | {"seed": seed})] for seed in (0, 0, 1)]
    environment = os.environ | {"BENCH_THREADS": "1"}
    processes = [subprocess.Popen(command, stderr=subprocess.PIPE, env=environment) for command in commands]
    logs = b"".join(process.communicate()[1] for process in processes)
    assert [process.returncode for process in processes] == [0, 0, 0] and logs.count(b"Training yolov8n") == 2
    assert sorted(line["seed"] for line in leaderboard(options["results"])) == ["0", "1"]


def test_a_diverged_run_fails_and_has_no_scores(options, capsys):
    assert main(["run", *flags(options | {"lr": 1e30, "epochs": 3}), "--json"]) == 1
    output = capsys.readouterr()
    assert json.loads(output.out)["status"] == "failed" and "diverged" in output.err
    (line,) = leaderboard(options["results"])
    assert line["status"] == "failed" and not any(
        value for key, value in line.items() if key.startswith(("map", "fpr"))
    )


def test_too_little_disk_is_known_before_training(options, monkeypatch):
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=10**6))
    with pytest.raises(fishbench.UsageError, match="Free some disk space"):
        fishbench.run(**options)
    assert not options["results"].exists()


def test_a_disk_that_fills_in_training_loses_no_finished_epoch(options):
    script = (
        "import resource, sys; from fishbench.training import loop; from fishbench.cli.main import main;"
        "loop.report_epoch = lambda *_: resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6)); sys.exit(main())"
    )
    arguments = ["run", *flags(options | {"epochs": 3})]
    full = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert full.returncode == 1 and "Free some disk space" in full.stderr and "Traceback" not in full.stderr
    again = subprocess.run([*BENCH, *arguments], capture_output=True, text=True, check=True)
    assert "epoch 1/" not in again.stderr and "epoch 2/" in again.stderr
    assert [line["status"] for line in leaderboard(options["results"])] == ["done"]


def test_a_name_that_looks_like_a_formula_stays_text(options, tmp_path):
    row = fishbench.run(**options | {"data": shutil.copytree(options["data"], tmp_path / "=1+1 [red]é")})
    assert (row["data"], leaderboard(options["results"])[0]["data"]) == ("=1+1 [red]é", "'=1+1 [red]é")


def test_species_and_keeping_some(options, tmp_path):
    scenes = blob_scenes(["train"] * 4 + ["val"] * 2 + ["test"] * 2, classes=("carp", "pike"))
    options |= {"data": write_yolo(tmp_path / "species", scenes)}
    both, one = fishbench.run(**options), fishbench.run(**options, classes="Pike")
    assert [(row["classes"], row["images_empty"]) for row in (both, one)] == [("carp+pike", 0), ("pike", 1)]


def test_a_run_starts_from_another_and_keeps_its_class_layers(options):
    first = fishbench.run(**options)
    second = fishbench.run(**options | {"weights": first["run"], "update": "bias"})
    assert second["weights"] == first["run"]
    assert record_of(options["results"], second)["training"]["new_class_layers"] == []


def test_a_mask_model_stores_and_scores_masks(options, drawn):
    row = fishbench.run(**options | {"model": "yolov8n-seg"})
    found = Predictions.load(next(folder_of(options["results"], row).rglob("labelled*.npz"))).found[0]
    assert len(found.masks) == len(found.scores) > 0 and found.masks[0]["size"] == [112, 200]
    assert 0 <= row["mask_map"] <= row["mask_map50"] <= 1
    with pytest.raises(fishbench.DataError, match="needs masks"):
        fishbench.run(**options | {"model": "yolov8n-seg", "data": drawn[0]})


def test_auditing_a_run_repeats_its_scores(options):
    row = fishbench.run(**options, threshold=0.002)
    shared = {key: options[key] for key in ("data", "results")}
    audited = fishbench.audit("yolov8n", row["run"], ood_test=[], threshold=0.002, **shared)
    assert all(audited[key] == row[key] for key in ("imgsz", "map", "precision", "recall", "threshold_f1"))


@pytest.mark.parametrize("name", ["yolov8n", "rtmdet-tiny", "ssd-mobilenet"])
def test_an_audit_with_no_data_gives_the_rates_alone(name, small, tmp_path, capsys):
    file = save_as_published(name, stock_model(name, 1), tmp_path / "theirs.pth", ["Fish"])
    options = {"model": name, "weights": file, "ood_test": small["ood_test"], "imgsz": 64, "results": tmp_path / "out"}
    assert main(["audit", *flags(options | {"threshold": 0.001})]) == 0
    assert "40 clutter  " in capsys.readouterr().out
    (line,) = leaderboard(tmp_path / "out")
    assert (line["map"], line["fpr_clutter"], line["weights"], line["update"]) == ("", "1", "theirs.pth", "none")


def test_an_audit_matches_classes_by_name(tmp_path):
    data = write_yolo(tmp_path / "species", blob_scenes(["test"] * 2, classes=("carp", "pike")))
    file = save_as_published("yolov8n", stock_model("yolov8n", 3), tmp_path / "a.pt", ["Pike", "crab", "carp"])
    options = {"data": data, "ood_test": [], "results": tmp_path / "out"}
    assert record_of(tmp_path / "out", fishbench.audit("yolov8n", file, **options))["labels"] == [1, -1, 0]
    assert record_of(tmp_path / "out", fishbench.audit("yolov8n", file, classes="pike", **options))["labels"] == [
        0,
        -1,
        -1,
    ]
    other = save_as_published("yolov8n", stock_model("yolov8n", 2), tmp_path / "b.pt", ["crab", "carp"])
    with pytest.raises(fishbench.UsageError, match="not 'pike'"):
        fishbench.audit("yolov8n", other, **options)
