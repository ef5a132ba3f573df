import csv
import io
import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from sklearn import metrics

import fishbench
from fishbench.classifier.folds import View, plan_folds
from fishbench.classifier.metrics import classifier_scores
from fishbench.classifier.settings import ClassifierSettings
from fishbench.classifier.task import Features
from fishbench.cli.main import main
from fishbench.training.frames import Frames
from fishbench.training.hardware import prepare_hardware
from fishbench_adapters.classifiers.models import CLASSIFIERS, find_classifier
from fishbench_adapters.classifiers.networks import Classifier, timm_network
from fishbench_datasets.classes import giveaways, read_classes
from fishbench_datasets.images import load_rgb
from fishbench_datasets.locating import locate
from support.commands import BENCH, folder_of
from support.datasets import murky_scene, save, snapshot, write_enhanced


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return write_enhanced(tmp_path_factory.mktemp("scenes") / "water", range(20))


def _read(folder):
    return read_classes(locate(str(folder)))


@pytest.mark.parametrize(
    ("patterns", "classes", "variants"),
    [
        (["raw/{}.png", "enhanced/A/{}.png", "enhanced/B/{}.png"], ("raw", "enhanced"), {"A", "B"}),
        (["SAUD/Raw/{}.png", "SAUD/Enhanced/{}_clahe.png", "SAUD/Enhanced/fusion-{}.png"], ("raw", "enhanced"), set()),
        (["raw/{}_raw.png", "enhanced/{}_FE.png", "enhanced/GT-{}.png"], ("raw", "enhanced"), set()),
        (["raw-890/{}_img_.png", "reference-890/{}_img_.png"], ("raw", "enhanced"), set()),
        (["upload/U45/U45/{}.png", "upload/FE/{}.png", "upload/RED/{}.png"], ("raw", "enhanced"), {"FE", "RED"}),
        (
            ["training/original/{}.png", "training/MSRB1/{}.png", "training/MSRB2/{}.png"],
            ("original", "degraded"),
            {"MSRB1", "MSRB2"},
        ),
        (["original/{}.png", "degraded/{}.PNG"], ("original", "degraded"), set()),
        (["Night/{}.png", "day/{}.png", "dusk/{}.png"], ("day", "dusk", "night"), set()),
    ],
)
def test_each_layout_gives_its_classes_with_a_scenes_versions_together(patterns, classes, variants, tmp_path):
    for scene in range(1, 13):
        for pattern in patterns:  # unlike images, so that only the names can join them
            save(tmp_path / pattern.format(scene), murky_scene(f"{pattern} {scene}"))
    found = _read(tmp_path)
    assert found.classes == classes and {each.variant for each in found.examples} - set(classes) == variants
    assert sorted(np.unique([each.scene for each in found.examples], return_counts=True)[1]) == [len(patterns)] * 12


def test_renamed_versions_are_one_scene_and_a_file_in_two_classes_is_left_out(tmp_path):
    for scene in range(6):
        save(tmp_path / f"raw/a{scene}.png", murky_scene(scene))
        save(tmp_path / f"enhanced/b{scene + 10}.png", murky_scene(scene).point(lambda level: level + 20))
    for folder in ("raw", "enhanced"):
        save(tmp_path / folder / "both.png", murky_scene("both"))
    found = _read(tmp_path)
    assert (len(found.examples), len({each.scene for each in found.examples}), len(found.problems)) == (12, 6, 2)


def test_data_check_reports_a_size_or_type_that_tells_the_class(scenes, tmp_path, capsys):
    assert giveaways(_read(scenes)) == {}
    for scene in range(10):
        save(tmp_path / f"a/raw/{scene}.png", murky_scene(scene))
        murky_scene(scene).resize((80, 80)).save(content := io.BytesIO(), "JPEG")
        save(tmp_path / f"a/enhanced/{scene}.png", content.getvalue())
        for folder in ("raw", "enhanced"):
            save(
                tmp_path / f"b/{folder}/{scene}.png",
                murky_scene(f"{folder}{scene}").resize((70 + scene, 64 + len(folder) * scene)),
            )
    assert giveaways(_read(tmp_path / "b")) == {}  # every image has its own size
    assert main(["data", "check", str(tmp_path / "a"), "--results", str(tmp_path / "out")]) == 0
    text = capsys.readouterr().out
    assert "image size alone tells the class" in text and "file type alone tells the class" in text


@given(seed=st.integers(0, 1000), count=st.integers(2, 6), spec=st.sampled_from(CLASSIFIERS))
def test_no_scene_is_on_two_sides_and_each_is_tested_once(scenes, seed, count, spec):
    found = _read(scenes)
    *folds, last = plan_folds(
        found, None, spec, ClassifierSettings(folds=count, seed=seed, leave_out="stretch").completed_for(spec)
    )
    for fold in folds:
        sides = [{view.example.scene for view in side} for side in (fold.train, fold.val, fold.test)]
        assert len(set.union(*sides)) == sum(map(len, sides)) and bool(fold.val) == bool(spec.patience)
        assert "stretch" not in {view.example.variant for view in (*fold.train, *fold.val)}
    assert sorted(view.key for fold in folds for view in fold.test) == sorted(View(each).key for each in found.examples)
    assert len({view.example.scene for view in last.train}) == 20 and not last.test


def test_the_papers_order_balances_and_leaks_and_is_never_ranked(scenes, tmp_path):
    spec = find_classifier("resnet18-modified")
    [fold] = plan_folds(_read(scenes), None, spec, ClassifierSettings(protocol="paper").completed_for(spec))
    assert np.bincount([view.example.label for view in fold.test]).tolist() == [8, 8]
    assert {view.example.scene for view in fold.test} <= {view.example.scene for view in fold.train}
    (tmp_path / "plan.toml").write_text(
        f'task = "classify"\nmodels = ["colour-statistics"]\nepochs = 2\ndata = "{scenes}"'
    )
    for protocol in ("scene", "paper"):
        assert not fishbench.sweep(tmp_path / "plan.toml", protocol=protocol, seeds=[0, 1], results=tmp_path)[
            "failures"
        ]
    summary = fishbench.leaderboard(results=tmp_path)["classifier_summary"]
    assert [(row["protocol"], row["rank"], row["seeds"]) for row in summary] == [("scene", 1, 2), ("paper", None, 2)]
    assert len(fishbench.report(results=tmp_path)["figures"]) == 12


@pytest.mark.parametrize("classes", [2, 3])
def test_the_scores_are_scikit_learns(classes):
    rng = np.random.default_rng(classes)
    labels = rng.integers(classes, size=90)
    chances = (rng.dirichlet([1] * classes, 90) + 0.3 * np.eye(classes)[labels]).round(1)  # with ties
    answers = [
        {"label": int(label), "probabilities": row.tolist(), "scene": str(at // 3), "variant": "v"}
        for at, (label, row) in enumerate(zip(labels, chances, strict=True))
    ]
    scores, curves = classifier_scores(answers, 1, None)
    said = chances.argmax(1)
    expected = {
        "accuracy": metrics.accuracy_score(labels, said),
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, said),
        "precision": metrics.precision_score(labels == 1, said == 1),
        "sensitivity": metrics.recall_score(labels == 1, said == 1),
        "specificity": metrics.recall_score(labels != 1, said != 1),
        "f1": metrics.f1_score(labels == 1, said == 1),
        "auc": metrics.roc_auc_score(labels == 1, chances[:, 1]),
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    assert curves["confusion"] == metrics.confusion_matrix(labels, said).tolist()
    copied = classifier_scores(answers * 4, 1, None)[0]  # more versions of the same scenes are no more evidence
    assert scores["ci_low_auc"] == pytest.approx(copied["ci_low_auc"]) and scores["ci_low_auc"] < scores["auc"]


def test_the_default_on_real_images_beats_the_lead_and_labels_a_folder_and_a_video(real_data, tmp_path, capsys):
    assert main(["classify", "train", "--data", "u45", "--folds", "5", "--results", str(tmp_path), "--json"]) == 0
    row = json.loads(capsys.readouterr().out)
    assert (row["test_images"], row["test_scenes"], row["positive"]) == (405, 45, "enhanced")
    assert row["balanced_accuracy"] > 0.86 and row["auc"] > 0.94 and row["accuracy_FE"] == 1
    with (tmp_path / "classifier-leaderboard.csv").open() as stream:
        assert [line["run"] for line in csv.DictReader(stream)] == [row["run"]]

    before = snapshot(real_data / "u45/raw")
    made = fishbench.classify(row["run"], real_data / "u45/raw", copy=True, out=tmp_path / "out", results=tmp_path)
    assert made["counts"]["raw"] == len(list((tmp_path / "out/raw").iterdir())) > 40
    assert snapshot(real_data / "u45/raw") == before
    model, image = fishbench.ImageClassifier(row["run"], results=tmp_path), real_data / "u45/enhanced/FE/1.jpg"
    assert model(image) == model(load_rgb(str(image))) and model(image)[0] == "enhanced"
    assert np.isfinite(model.probabilities([np.zeros((30, 50, 3), np.uint8)])).all()
    assert (
        sum(fishbench.classify(row["run"], real_data / "samples/underwater.mp4", results=tmp_path)["counts"].values())
        == 280
    )


def test_another_set_is_tested_whole_but_for_the_scenes_it_shares(scenes, tmp_path):
    other = write_enhanced(tmp_path / "other", range(17, 27))
    row = fishbench.train_classifier(data=scenes, test_data=other, imgsz=64, results=tmp_path / "results")
    assert (row["test_data"], row["test_scenes"]) == ("other", 7) and row["balanced_accuracy"] > 0.9

    for day in (30, 31):  # two folders with one file name, sorted into one place
        save(tmp_path / f"day{day}/1.png", murky_scene(day))
        fishbench.classify(
            row["run"], tmp_path / f"day{day}", copy=True, out=tmp_path / "out", results=tmp_path / "results"
        )
    assert len(list((tmp_path / "out").glob("*/*.png"))) == 2
    fishbench.train_classifier(data=other, imgsz=64, results=tmp_path / "results")
    assert [row["group"] for row in fishbench.leaderboard(results=tmp_path / "results")["classifier_summary"]] == [1, 2]


def test_a_killed_run_goes_on_to_the_same_scores(scenes, tmp_path):
    command = [
        *BENCH,
        "classify",
        "train",
        "--data",
        scenes,
        "--folds",
        "4",
        "--imgsz",
        "64",
        "--results",
        tmp_path / "a",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        next(line for line in process.stderr if b" 3/5 on" in line)
        process.kill()
    assert list(tmp_path.rglob("fold-2.json"))
    resumed, alone = (
        fishbench.train_classifier(data=scenes, folds=4, imgsz=64, results=tmp_path / name) for name in "ab"
    )
    assert resumed | {"train_seconds": 0} == alone | {"train_seconds": 0}


@pytest.mark.parametrize("spec", CLASSIFIERS[1:], ids=lambda spec: spec.name)
def test_each_published_model_trains_only_what_is_not_frozen(spec, scenes, tmp_path):
    frozen = spec.stages - 1
    row = fishbench.train_classifier(data=scenes, model=spec.name, epochs=1, imgsz=64, frozen=frozen, results=tmp_path)
    end = safetensors.torch.load_file(folder_of(tmp_path, row) / "model.safetensors")
    start = Classifier(spec, [0, 1], 64, frozen, pretrained=True).state_dict()
    moved = [key for key in start if not torch.equal(start[key], end[key])]
    assert len(moved) > 4 and all(key.startswith("trained.") for key in moved)
    answer = json.loads((folder_of(tmp_path, row) / "detections/answers.json").read_text())[0]
    again = fishbench.ImageClassifier(row["run"], results=tmp_path).probabilities([answer["path"]])
    assert again[0] == pytest.approx(answer["probabilities"], abs=0.02)


@pytest.mark.parametrize("name", ["resnet18", "efficientnet-b0", "vit-b16"])
def test_the_weights_know_imagenet_and_the_stages_are_the_whole_network(name, real_data):
    spec, file = find_classifier(name), next(Path(real_data, "imagenet/n01443537").iterdir())
    pixels = torch.from_numpy(np.array(ImageOps.fit(Image.open(file).convert("RGB"), (224, 224))))[None]
    ours, theirs = (
        Classifier(spec, [0, 1], 224, 3, pretrained=True).eval(),
        timm_network(spec, 224, pretrained=True).eval(),
    )
    with torch.no_grad():
        logits = theirs(ours.frozen[0](pixels))
        torch.testing.assert_close(
            theirs.get_classifier()(ours.trained[:-1](ours.frozen(pixels))), logits, atol=1e-3, rtol=0
        )
    assert logits.argmax() == 1  # goldfish


def test_what_is_frozen_is_computed_once_and_a_full_cache_changes_nothing(scenes):
    frozen = Classifier(find_classifier("resnet18-modified"), [0, 1], 64, 8, pretrained=False).frozen
    views, seen = [View(example, flip) for example in _read(scenes).examples[:5] for flip in range(4)], []
    frozen.register_forward_hook(lambda module, inputs, output: seen.append(len(output)))
    hardware, frames = prepare_hardware("cpu", mixed_precision=False), Frames(64, stretch=True, budget_bytes=0)
    cached = Features(frozen, frames, hardware, 10**9)
    assert torch.equal(cached.of(views), cached.of(views[::-1]).flip(0)) and sum(seen) == 20
    torch.testing.assert_close(Features(frozen, frames, hardware, 0).of(views), cached.of(views))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--model alexnet", "Choose from"),
        ("--imgsz 100", "Try 96"),
        ("--folds 1", "--folds must be"),
        ("--folds 30", "fewer scenes"),
        ("--leave-out nonesuch", "It has: equalise, stretch"),
        ("--positive fish", "It has: enhanced, raw"),
        ("--model resnet18 --frozen 10", "at most 9"),
        ("--data {scenes}/raw", "a folder of images for each class"),
        ("--test-data {scenes} --folds 5", "Leave out --folds"),
        ("--test-data {scenes}", "is left for testing"),
    ],
)
def test_bad_input_gets_one_line(arguments, message, scenes, tmp_path, capsys):
    words = ["--data", str(scenes), *arguments.format(scenes=scenes).split(), "--results", str(tmp_path / "results")]
    assert main(["classify", "train", *words]) == 2
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1 and not (tmp_path / "results").exists()
