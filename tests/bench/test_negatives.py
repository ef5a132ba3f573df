"""Tags, and hard negatives."""

import csv
import json
import subprocess

import numpy as np
import pytest
from safetensors.numpy import load_file

import fishbench
from fishbench.runs.inputs import gather_inputs
from fishbench.runs.settings import Settings
from fishbench.runs.tags import change_tags, read_tags
from fishbench.training.negatives import HardNegatives
from fishbench_adapters.models import find_model
from fishbench_datasets.locating import locate
from fishbench_datasets.ood import read_source
from support.commands import BENCH, flags, folder_of


def _parts(options):
    source = read_source(locate(str(options["ood_source"])))
    return {name: [each.digest for each in source.part(name)] for name in ("pool", "val", "test")}


def _tag(results, digests, tag):
    change_tags(results, dict.fromkeys(digests, (tag,)), {})


@pytest.mark.parametrize("pick", ["random", "hard"])
def test_tags_steer_the_pool_and_never_bring_in_a_test_image(pick, small, tmp_path):
    def trained_on():
        settings = Settings(model="yolov8n", ood=0.4, ood_pick=pick, results=tmp_path, **small)
        inputs = gather_inputs(settings, masks=False, training=True)
        return [{each.digest for each in part} for part in (inputs.ood_train(), inputs.pool(), inputs.always)]

    parts, (drawn, _, _) = _parts(small), trained_on()
    fish, hard = min(drawn), sorted(set(parts["pool"]) - drawn)[:3]
    _tag(tmp_path, [fish], "Real Fish")
    _tag(tmp_path, [*hard, fish, *parts["test"], *parts["val"]], "hard-negative")
    drawn, pool, always = trained_on()
    assert drawn == always == set(hard)
    assert pool == (set(parts["pool"]) - {fish, *hard} if pick == "hard" else set())


def test_tagging_a_test_image_only_rescores(trained):
    row, test = trained.rows[1], _parts(trained.options)["test"]
    weights = (folder_of(trained.results, row) / "model.safetensors").stat().st_mtime_ns
    _tag(trained.results, test[:5], "real-fish")
    _tag(trained.results, test[5:9], "hard-negative")
    assert {line["images_clutter"] for line in fishbench.leaderboard(results=trained.results)["runs"]} == {
        len(test) - 5
    }
    again = fishbench.run(**trained.options, ood=0.25)
    assert (again["run"], again["tagged_fish_clutter"]) == (row["run"], 5)
    assert (folder_of(trained.results, row) / "model.safetensors").stat().st_mtime_ns == weights
    change_tags(trained.results, {}, dict.fromkeys(test, ("real-fish",)))
    assert row in fishbench.leaderboard(results=trained.results)["runs"]
    assert len(read_tags(trained.results).by_digest) == 4


@pytest.mark.parametrize("content", ["{", "[]", '{"a": "real-fish"}'])
def test_a_damaged_tag_file_is_named_and_left_alone(content, trained):
    (trained.results / "tags.json").write_text(content)
    with pytest.raises(fishbench.UsageError, match=r"tags\.json"):
        _tag(trained.results, ["b"], "real-fish")
    assert (trained.results / "tags.json").read_text() == content


def test_each_epoch_gets_its_count_mostly_of_those_that_fool_the_model():
    negatives = HardNegatives(list(range(100)), ["tagged"], 11, epochs=30)
    draws = [negatives.draw([0.8] * 10 + [0.01] * 90, np.random.default_rng(seed)) for seed in range(20)]
    assert all(len(set(draw)) == len(draw) == 11 and draw[0] == "tagged" for draw in draws)
    assert np.mean([each < 10 for draw in draws for each in draw[1:]]) > 0.95


def test_a_repair_keeps_the_class_layers_and_resumes_to_the_same_end(trained, tmp_path):
    before = trained.rows[0]
    options = trained.options | {"weights": folder_of(trained.results, before), "ood": 0.5, "ood_pick": "hard"}
    options |= {"epochs": 6, "lr": 0.001}
    row = fishbench.run(**options)
    assert (row["ood_images"], row["repair"]) == (24, True) and row["map50"] > before["map50"] - 0.15
    assert row["fpr_clutter"] < before["fpr_clutter"] / 2
    folder = folder_of(trained.results, row)
    assert json.loads((folder / "run.json").read_text())["training"]["new_class_layers"] == []
    start, end = (load_file(each / "model.safetensors") for each in (options["weights"], folder))
    statistics = [name for name in start if name.endswith("running_var")]
    assert statistics and all(np.array_equal(start[name], end[name]) for name in statistics)
    with (folder / "train-images.csv").open() as stream:
        listed = {line["sha256"] for line in csv.DictReader(stream) if line["source"] == "clutter"}
    assert listed == set(_parts(options)["pool"])

    options["results"] = tmp_path / "killed"
    with subprocess.Popen([*BENCH, "run", *flags(options)], stderr=subprocess.PIPE) as process:
        next(line for line in process.stderr if line.startswith(b"epoch 3/"))  # between two rounds of mining
        process.kill()
    assert list(tmp_path.rglob("state.pt"))
    assert fishbench.run(**options) | {"train_seconds": 0} == row | {"train_seconds": 0}


@pytest.mark.parametrize(
    ("change", "is_touch_up", "epochs", "lr"),
    [
        ({}, True, 5, 0.0003),
        ({"lr": 0.002}, True, 5, 0.002),
        ({"epochs": 11}, False, 11, 0.001),
        ({"weights": "Pretrained"}, False, 5, 0.001),
        ({"ood_pick": "random"}, False, 5, 0.001),
        ({"ood": 0, "branch": True}, False, 5, 0.001),
        ({"branch": True}, True, 1, 0.0003),
        ({"branch": True, "epochs": 30, "lr": 0.01}, True, 3, 0.003),
    ],
)
def test_only_repairs_and_branches_are_gentle(change, is_touch_up, epochs, lr):
    options = {"model": "yolov8n", "weights": "best.pt", "ood": 0.3, "ood_pick": "hard", "epochs": 5} | change
    settings = Settings(**options).completed_for(find_model("yolov8n"))
    assert (settings.is_touch_up, *settings.epochs_and_lr()) == (is_touch_up, epochs, pytest.approx(lr))


@pytest.mark.parametrize(("pick", "expected"), [("hard", [True] * 5 + [False]), ("random", [True] * 6)])
def test_a_hard_run_ends_on_the_statistics_that_it_predicts_with(pick, expected, small, tmp_path, monkeypatch):
    from fishbench.training.detection import DetectionTask

    uses_the_batch, loss = [], DetectionTask.loss

    def watched(task, batch):
        uses_the_batch.append(task.network.model[0].bn.training)
        return loss(task, batch)

    monkeypatch.setattr(DetectionTask, "loss", watched)
    options = small | {"epochs": 6, "batch": 8, "results": tmp_path}
    fishbench.run("yolov8n", weights="none", ood=0.4, ood_pick=pick, **options)
    assert uses_the_batch == expected


def test_a_run_that_a_tag_changed_is_not_another_seed(small, tmp_path):
    options = small | {"model": "yolov8n", "weights": "none", "ood": 0.4, "results": tmp_path}
    before = fishbench.run(**options)
    _tag(tmp_path, _parts(small)["pool"][:3], "hard-negative")
    assert fishbench.run(**options)["run"] != before["run"]
    assert [row["seeds"] for row in fishbench.leaderboard(results=tmp_path)["summary"]] == [1, 1]


def test_what_an_earlier_run_trained_on_is_never_tested(small, tmp_path):
    options = small | {"model": "yolov8n", "results": tmp_path}
    first = fishbench.run(**options, weights="none", ood=0.4)
    del options["ood_source"]  # the folder is now tested whole
    second = fishbench.run(**options, weights=first["run"])
    audited = fishbench.audit("yolov8n", second["run"], ood_test=small["ood_test"], results=tmp_path)
    assert [(row["images_clutter"], row["mixed_clutter"]) for row in (second, audited)] == [(38, True)] * 2
