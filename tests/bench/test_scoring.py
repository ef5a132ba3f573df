import contextlib
import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy.stats import binomtest

import fishbench
from fishbench.scoring.found import Found, Predictions
from fishbench.scoring.rates import false_positive_rate, wilson_interval
from fishbench.scoring.scores import all_scores
from fishbench.scoring.thresholds import Curve
from support.datasets import Scene, coco_document, plain_scenes, sample, save, write_yolo


def score(tmp_path, document, rows, **options):
    data = save(tmp_path / "truth.json", json.dumps(document)) if isinstance(document, dict) else document
    return fishbench.score(data, save(tmp_path / "found.json", json.dumps(rows)), **options)


def row(bbox, score=0.9, **fields):
    return {"image_id": 1, "category_id": 1, "bbox": bbox, "score": score} | fields


def school(count):
    boxes = [("fish", (x := 20 * (index % 40)), (y := 20 * (index // 40)), x + 10, y + 10) for index in range(count)]
    return coco_document([Scene("a", "", boxes, (800, 800))])


def found(*scored_boxes):
    table = np.array(scored_boxes, float).reshape(-1, 5)
    return Found(table[:, 1:], table[:, 0].astype(np.float32), np.zeros(len(table), np.int64))


def test_the_coco_oracle(real_data):
    folder = real_data / "samples" / "coco-oracle"
    boxes = fishbench.score(folder, folder / "instances_val2014_fakebbox100_results.json")
    masks = fishbench.score(
        folder / "instances_val2014_100.json", folder / "instances_val2014_fakesegm100_results.json", masks=True
    )
    figures = [boxes["map"], boxes["map50"], masks["mask_map"], masks["mask_map50"]]
    assert figures == pytest.approx([0.5046, 0.6970, 0.3195, 0.5623], abs=5e-5)


@given(st.integers(0, 10_000))
def test_map_equals_pycocotools(tmp_path_factory, seed):
    rng = np.random.default_rng(seed)

    def box():
        corner = rng.integers(0, 40, 2)
        return [*corner.tolist(), *(corner + rng.integers(5, 30, 2)).tolist()]

    scenes = [
        Scene(f"s{i}", "", [(str(rng.integers(3)), *box()) for _ in range(rng.integers(i == 0, 6))], (80, 80))
        for i in range(12)
    ]
    document = coco_document(scenes) | {"info": {}}
    for annotation in document["annotations"][1::7]:
        annotation["iscrowd"] = 1
    rows = [
        {key: each[key] for key in ("image_id", "category_id")}
        | {"bbox": (np.add(each["bbox"], rng.integers(-3, 4, 4))).tolist(), "score": int(rng.integers(1, 10)) / 10}
        for each in document["annotations"] * 2
    ]
    folder = tmp_path_factory.mktemp("map")
    ours = score(folder, document, rows)
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(folder / "truth.json")
        reference = COCOeval(truth, truth.loadRes(rows), "bbox")
        reference.evaluate(), reference.accumulate(), reference.summarize()
    assert [ours["map"], ours["map50"]] == pytest.approx(reference.stats[:2], abs=1e-6)


def test_true_false_true(tmp_path):
    rows = [row([0, 0, 10, 10], 0.9), row([300, 300, 10, 10], 0.8), row([20, 0, 10, 10], 0.7)]
    assert score(tmp_path, school(2), rows)["map50"] == pytest.approx(0.8350, abs=5e-5)


@pytest.mark.parametrize("count", [150, 400])
def test_a_dense_school_found_perfectly_scores_one(count, tmp_path):
    document = school(count)
    assert score(tmp_path, document, [row(each["bbox"]) for each in document["annotations"]])["map"] == pytest.approx(1)


def test_annotation_id_zero_can_be_matched(tmp_path):
    document = school(1)
    document["annotations"][0]["id"] = 0
    assert score(tmp_path, document, [row([0, 0, 10, 10])])["map"] == pytest.approx(1)


def test_no_detections_score_zero(tmp_path):
    scores = score(tmp_path, school(1), [])
    assert (scores["map"], scores["recall"], scores["precision"]) == (0, 0, None)


def test_detections_of_a_class_with_no_true_box_are_false(tmp_path):
    document = school(1)
    document["categories"].append({"id": 2, "name": "crab"})
    rows = [row([0, 0, 10, 10]), row([50, 50, 10, 10], category_id=2)]
    assert score(tmp_path, document, rows)["precision"] == 0.5
    assert score(tmp_path, document, rows, classes="Fish")["precision"] == 1


def test_a_detection_inside_a_crowd_is_neither_true_nor_false(tmp_path):
    document = school(1)
    document["annotations"].append(
        {"id": 9, "image_id": 1, "category_id": 1, "bbox": [100, 100, 200, 200], "iscrowd": 1}
    )
    scores = score(tmp_path, document, [row([0, 0, 10, 10]), row([150, 150, 10, 10])])
    assert (scores["precision"], scores["recall"]) == (1, 1)


@pytest.mark.parametrize(
    "naming",
    [
        {"file_name": "d.png"},
        {"file_name": "C:\\data\\images\\test\\d.png"},
        {"image_id": "d"},
        {"image_id": 7, "file_name": "d.png"},
    ],
)
def test_rows_name_their_image_in_any_usual_way(naming, tmp_path):
    rows = [naming | {"bbox": [20, 10, 40, 10], "score": 0.5, "category_id": 99}, row([1, 1, 5, 5], image_id="a")]
    scores = score(tmp_path, write_yolo(tmp_path / "tank", plain_scenes()), rows)
    assert (scores["split"], scores["images"], scores["map"]) == ("test", 1, pytest.approx(1))


def test_classes_may_count_from_zero_or_one_but_it_is_never_guessed(tmp_path):
    boxes = [(name, 20 * index, 0, 20 * index + 9, 9) for index, name in enumerate("abc")]
    data = write_yolo(tmp_path / "tank", [Scene("1", "test", boxes)])
    for first in (0, 1):
        rows = [row([20 * index, 0, 9, 9], category_id=index + first) for index in range(3)]
        assert score(tmp_path, data, rows)["map"] == pytest.approx(1)
    with pytest.raises(fishbench.DataError, match="--first-id"):
        score(tmp_path, data, rows[:2])
    assert score(tmp_path, data, rows[:2], first_id=1)["precision"] == 1


def test_a_base_name_that_two_images_share_needs_its_folder(tmp_path):
    data = write_yolo(tmp_path / "tank", [Scene("0001", split, [("fish", 0, 0, 9, 9)]) for split in ("train", "test")])
    with pytest.raises(fishbench.DataError, match="could be"):
        score(tmp_path, data, [row([0, 0, 9, 9], file_name="0001.png")], split="all")
    rows = [row([0, 0, 9, 9], file_name=f"{split}/0001.png") for split in ("train", "test")]
    assert score(tmp_path, data, rows, split="all")["map"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ({"annotations": []}, "not a COCO results file"),
        ([row([0, 0, 10, 10], image_id=5)], "row 1: the dataset has no image 5"),
        ([row([0, 0, 10])], "bbox"),
        ([row([0, 0, -1, 5])], "bbox"),
        ([row([0, 0, float("nan"), 5])], "bbox"),
        ([row([0, 0, 10, 10], 87)], "from 0 to 1"),
        ([{"image_id": 1, "bbox": [0, 0, 1, 1]}], "no 'score'"),
    ],
)
def test_bad_predictions_name_the_file_and_the_cause(rows, cause, tmp_path):
    with pytest.raises(fishbench.DataError, match=rf"found\.json.*{cause}"):
        score(tmp_path, school(1), rows)


@given(st.integers(1, 2000), st.floats(0, 1))
def test_wilson_equals_scipy(total, share):
    count = round(total * share)
    assert wilson_interval(count, total) == pytest.approx(tuple(binomtest(count, total).proportion_ci(method="wilson")))


def test_a_rate_counts_images_at_or_above_the_threshold():
    detections = [
        found([0.25, 0, 0, 5, 5], [0.9, 0, 0, 9, 9]),
        found([0.25, 0, 0, 5, 5]),
        found([0.249, 0, 0, 5, 5]),
        found(),
    ]
    rate = false_positive_rate(Predictions([sample(name) for name in "abcd"], detections), 0.25)
    assert (rate.rate, rate.count, rate.boxes_per_image, (rate.low, rate.high)) == (0.5, 2, 0.75, wilson_interval(2, 4))


def test_frames_that_fail_together_widen_the_interval():
    frames = [sample(str(index), block=str(index // 50)) for index in range(300)]
    rate = false_positive_rate(Predictions(frames, [found([0.9, 0, 0, 5, 5])] * 50 + [found()] * 250), 0.25)
    assert rate.low == 0 and rate.high >= 0.5 > wilson_interval(50, 300)[1]


@given(st.lists(st.tuples(st.integers(1, 9), st.booleans()), min_size=1, max_size=30), st.integers(0, 3))
def test_chosen_thresholds_equal_a_search_over_all(detections, missed):
    scores, is_true = np.array([each[0] / 10 for each in detections]), np.array([each[1] for each in detections])
    boxes = max(int(is_true.sum()) + missed, 1)
    curve = Curve.of(scores, is_true, boxes)
    true_at = {each: is_true[scores >= each].sum() for each in scores}
    f1_at = {each: 2 * true / ((scores >= each).sum() + boxes) for each, true in true_at.items()}
    assert f1_at.get(curve.best_f1_threshold(), 0) == pytest.approx(max(f1_at.values()))
    assert curve.threshold_for_recall(0.9) == max(
        (each for each, true in true_at.items() if 10 * true >= 9 * boxes), default=None
    )


def test_thresholds_come_from_validation_and_apply_to_the_test_images():
    fish = [[0, 0, 10, 10]]
    val = Predictions([sample("v", fish)], [found([0.6, 0, 0, 10, 10], [0.4, 50, 50, 60, 60])])
    test = Predictions([sample("t", fish), sample("e")], [found([0.5, 0, 0, 10, 10]), found([0.3, 0, 0, 9, 9])])
    photos = Predictions([sample("p"), sample("q")], [found([0.6, 0, 0, 5, 5]), found([0.3, 0, 0, 5, 5])])
    scores = all_scores(test, val, {"coco": photos}, threshold=0.25, cap=300)
    assert scores["threshold_f1"] == scores["threshold_r90"] == pytest.approx(0.6)
    assert [scores[key] for key in ("recall", "precision", "fpr_coco", "fpr_empty")] == [1, 0.5, 1, 1]
    assert [scores[key] for key in ("recall_f1", "fpr_f1_coco", "fpr_r90_coco", "fpr_f1_empty")] == [0, 0.5, 0.5, 0]
    blind = all_scores(test, Predictions(val.samples, [found()]), {"coco": photos}, threshold=0.25, cap=300)
    assert blind["threshold_r90"] is blind["fpr_r90_coco"] is None
