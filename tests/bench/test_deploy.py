import csv
import json
import shutil
import tracemalloc
from pathlib import Path

import cv2
import numpy as np
import pytest
from pycocotools.coco import COCO

import fishbench
from fishbench.cli.main import main
from fishbench.scoring.found import Predictions
from fishbench_datasets.video import every_frame
from support.commands import flags, folder_of
from support.datasets import blob_scenes, snapshot


def _table(folder, name):
    with Path(folder, name).open() as stream:
        return list(csv.DictReader(stream))


def _stored(trained, source):
    return Predictions.load(
        next(folder_of(trained.results, trained.rows[0]).glob(f"detections/{source}-{'?' * 16}.npz"))
    )


def _video(file, frames):
    writer, scenes = (
        cv2.VideoWriter(str(file), cv2.VideoWriter.fourcc(*"mp4v"), 10, (200, 112)),
        blob_scenes(["a"] * 10),
    )
    for number in range(frames):
        writer.write(scenes[number % 10].pixels[..., ::-1].copy())
    writer.release()
    return file


def test_a_folder_gives_the_runs_own_detections_at_the_best_f1_threshold(trained, tmp_path):
    row, images = trained.rows[0], shutil.copytree(trained.options["data"] / "images/test", tmp_path / "new")
    (images / "broken.jpg").write_bytes(b"no picture")
    before = snapshot(images)
    made = fishbench.predict(row["run"], images, annotate=True, device="cpu", results=trained.results)
    assert (made["threshold"], made["frames"], made["unreadable"]) == (row["threshold_f1"], 8, ["broken.jpg"])

    test = _stored(trained, "labelled").split("test")
    expected = {
        sample.name.rpartition("/")[2]: found.boxes_xyxy[found.scores >= made["threshold"]]
        for sample, found in zip(test.samples, test.found, strict=True)
    }
    assert {line["file"]: int(line["count"]) for line in _table(made["folder"], "counts.csv")} == {
        name: len(boxes) for name, boxes in expected.items()
    }
    lines = _table(made["folder"], "detections.csv")
    boxes = [[float(line[side]) for side in ("left", "top", "right", "bottom")] for line in lines]
    assert len(boxes) > 3
    np.testing.assert_allclose(boxes, np.concatenate([expected[name] for name in sorted(expected)]), atol=1)
    coco = COCO(f"{made['folder']}/coco.json")
    assert (len(coco.imgs), len(coco.anns)) == (8, len(boxes))
    assert coco.anns[1]["bbox"][2] == pytest.approx(boxes[0][2] - boxes[0][0], abs=0.02)
    assert len(list(Path(made["folder"], "annotated").iterdir())) == 8 and snapshot(images) == before


def test_max_fpr_is_met_on_validation_images_and_says_when_they_are_too_few(trained, capsys):
    image = trained.options["data"] / "images/train/train0.png"
    made = fishbench.predict(trained.rows[0]["run"], image, max_fpr=0.1, results=trained.results)
    highest = np.array([found.scores.max(initial=0) for found in _stored(trained, "clutter").split("val").found])
    assert (highest >= made["threshold"]).mean() <= 0.1 < (highest >= made["threshold"] - 0.001).mean()
    assert "too few to support" in capsys.readouterr().err


def test_a_video_is_streamed_and_comes_back_annotated(trained, tmp_path):
    peaks = []
    for frames in (300, 300, 1500):
        video = _video(tmp_path / f"{frames}.mp4", frames)
        tracemalloc.start()
        made = fishbench.predict(trained.rows[0]["run"], video, annotate=not peaks, results=trained.results)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert [int(line["frame"]) for line in _table(made["folder"], "counts.csv")] == list(range(frames))
        if len(peaks) == 1:
            assert sum(1 for _ in every_frame(f"{made['folder']}/annotated/300.mp4")) == 300
    assert made["frames_with_fish"] > 700 and peaks[2] < 1.3 * peaks[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nonesuch {images}", "no such run"),
        ("yolov8n {images}", "could be"),
        ("{run} missing", "no such file or folder"),
        ("{run} {tmp}/bad.mp4", "no frame can be decoded"),
        ("{run} {images} --out {images}/out", "would be written inside"),
        ("{run} {images} --out {tmp}", "already holds other files"),
        ("{run} {images} --out {images}/..", "holds the input"),
        ("{run} {images} --max-fpr 5", "from 0 to 1"),
        ("{run} {images} --max-fpr 0.1 --threshold 0.5", "not both"),
    ],
)
def test_bad_input_gets_one_line(arguments, message, trained, tmp_path, capsys):
    (tmp_path / "bad.mp4").write_bytes(b"no video")
    words = arguments.format(run=trained.rows[0]["run"], images=trained.options["data"] / "images", tmp=tmp_path)
    assert main(["predict", *words.split(), "--results", str(trained.results)]) == 2
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1


def test_an_export_describes_itself_and_one_that_differs_is_refused(trained, tmp_path, capsys):
    row = trained.rows[0]
    command = ["export", row["run"], "--results", str(trained.results), "--out"]
    assert main([*command, str(tmp_path / "good")]) == 0
    described = json.loads((tmp_path / "good/model.json").read_text())
    assert (described["threshold"], described["measured"]["fpr_clutter"]) == (
        row["threshold_f1"],
        row["fpr_f1_clutter"],
    )

    shutil.copy(folder_of(trained.results, trained.rows[1]) / "model.safetensors", folder_of(trained.results, row))
    assert main([*command, str(tmp_path / "bad")]) == 1
    assert "reproduces only" in capsys.readouterr().err and not list((tmp_path / "bad").glob("model*"))


def test_inputs_of_one_name_get_their_own_output_and_a_broken_off_video_is_named(trained, tmp_path):
    made = []
    for day in "ab":
        (tmp_path / day).mkdir()
        video = _video(tmp_path / day / "tank.avi", 100)
        video.write_bytes(video.read_bytes()[: None if day == "a" else video.stat().st_size // 2])
        made.append(fishbench.predict(trained.rows[0]["run"], video, results=trained.results))
    assert [each["unreadable"] for each in made] == [[], ["tank.avi"]]
    assert len(_table(made[0]["folder"], "counts.csv")) == 100 > len(_table(made[1]["folder"], "counts.csv")) > 10


def test_score_reads_what_predict_writes(trained):
    row, data = trained.rows[0], trained.options["data"]
    made = fishbench.predict(row["run"], data / "images/test", threshold=0.001, device="cpu", results=trained.results)
    scores = fishbench.score(data, Path(made["folder"], "coco.json"))
    assert scores["map50"] == pytest.approx(row["map50"], abs=0.01) and row["map50"] > 0.3


def test_an_audit_named_by_hash_joins_the_runs_that_mixed_its_folder_in(trained, capsys):
    row, options = trained.rows[1], {key: trained.options[key] for key in ("data", "ood_source", "ood_test", "results")}
    weights = row["run"].rpartition("-")[2]
    assert main(["audit", "--model=yolov8n", f"--weights={weights}", "--threshold=0.2", *flags(options)]) == 0
    summary = fishbench.leaderboard(results=trained.results)["summary"]
    assert [each["group"] for each in summary] == [1, 1, 1] and row["run"] in {each["weights"] for each in summary}
