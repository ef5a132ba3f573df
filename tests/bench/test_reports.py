import csv
import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import fishbench
from fishbench.cli.main import main
from fishbench.reporting.advice import answer, candidates
from fishbench.runs.ranking import Estimate, Setup
from fishbench.scoring.found import Found, Predictions
from fishbench.scoring.thresholds import Curve
from fishbench.scoring.tradeoff import THRESHOLDS, Reach, Tradeoff
from support.commands import folder_of, leaderboard, record_of
from support.datasets import snapshot


def _copy_as(trained, row, name, change):
    record = record_of(trained.results, row) | {"run": name}
    change(record)
    folder = shutil.copytree(folder_of(trained.results, row), trained.results / "runs" / name)
    (folder / "run.json").write_text(json.dumps(record))


def _images(scores):
    found = [Found(np.zeros((1, 4)), np.array([score], np.float32), np.zeros(1, int)) for score in scores]
    return Reach.of_images(Predictions([], found))


@given(st.lists(st.floats(0.001, 1, width=64), min_size=1, max_size=30), st.floats(0, 1))
def test_the_budgets_threshold_is_the_lowest_that_meets_it(scores, budget):
    reach, exact = Reach.unpacked(json.loads(json.dumps(_images(scores).packed()))), np.float32(scores).astype(float)
    at = reach.first_within(budget)
    assert (exact >= THRESHOLDS[at]).mean() <= budget + 1e-12
    assert at == 0 or (exact >= THRESHOLDS[at - 1]).mean() > budget


@given(st.lists(st.tuples(st.floats(0.001, 1), st.booleans()), max_size=20))
def test_recall_on_the_grid_is_the_scorers(detections):
    curve = Curve.of(np.array([d[0] for d in detections]), np.array([d[1] for d in detections], bool), 20)
    shares = Reach.of_curve(curve)[0].shares
    assert [shares[at] for at in (0, 249, 999)] == [curve.precision_and_recall(t)[1] for t in (0.001, 0.25, 1.0)]


def test_the_interval_over_seeds_is_students():
    values = [0.40, 0.44, 0.45]
    estimate = Estimate.over_seeds(values)
    assert (estimate.low, estimate.high) == pytest.approx(stats.t.interval(0.95, 2, np.mean(values), stats.sem(values)))
    assert Estimate.over_seeds([0.4]).low is None


def test_only_runs_tested_alike_are_ranked_together_and_seeds_are_joined(trained):
    first = trained.rows[0]
    _copy_as(trained, first, "seed", lambda r: (r["settings"].update(seed=1), r["scores"].update(map=first["map"] / 2)))
    _copy_as(trained, first, "other-test", lambda r: r["data"]["fingerprints"].update(test="x"))
    _copy_as(
        trained,
        first,
        "other-threshold",
        lambda r: r["settings"].update(threshold=0.5) or r["scores"].update(threshold=0.5),
    )
    summary = fishbench.leaderboard(results=trained.results)["summary"]
    assert [(row["group"], row["rank"]) for row in summary] == [(1, 1), (1, 2), (2, 1), (3, 1)]
    assert summary[0]["robust_map"] >= summary[1]["robust_map"]
    (joined,) = (row for row in summary if row["seeds"] == 2)
    assert joined["map"] == pytest.approx(0.75 * first["map"]) and joined["low_map"] < joined["map"]


def test_a_threshold_rescores_the_tables_and_regenerating_changes_no_byte(trained):
    before = (
        snapshot(trained.results / "runs"),
        (trained.results / "summary.csv").read_bytes(),
        leaderboard(trained.results),
    )
    rescored = fishbench.leaderboard(threshold=0.3, results=trained.results)["runs"]
    assert {row["threshold"] for row in leaderboard(trained.results)} == {"0.3"}
    assert main(["leaderboard", "--results", str(trained.results)]) == 0
    assert before == (
        snapshot(trained.results / "runs"),
        (trained.results / "summary.csv").read_bytes(),
        leaderboard(trained.results),
    )
    assert fishbench.run(**trained.options | {"threshold": 0.3}) in rescored


def _setup(name, val_recalls, test_recall):
    def part(recall):
        fish = Reach(np.where(THRESHOLDS <= 0.9, round(1000 * recall), 0), 1000)
        return Tradeoff(fish, Reach(4 * fish.counts, 4000), _images([0.3] * 5 + [0.01] * 95))

    row = {
        "model": name,
        "update": "all",
        "ood": 0.3,
        "ood_pick": "random",
        "branch": False,
        "repair": False,
        "ood_source": "coco",
    }
    curves = {
        f"{name}{seed}": {"val": part(recall), "test": part(test_recall)} for seed, recall in enumerate(val_recalls)
    }
    return Setup([row | {"run": run} for run in curves]), curves


@pytest.mark.parametrize(
    ("recalls", "verdict"),
    [([0.90, 0.91, 0.92], "beyond noise"), ([0.7, 0.85, 0.99], "within noise"), ([0.99], "cannot be told from noise")],
)
def test_the_advice_is_chosen_on_validation_and_knows_its_noise(recalls, verdict):
    (good, ours), (lucky, theirs) = _setup("good", recalls, 0.1), _setup("lucky", [0.79, 0.8, 0.81], 1.0)
    text = " ".join(answer(candidates([lucky, good], ours | theirs, 0.04), ours | theirs, 0.04))
    assert "use good with 30% OOD images from coco, at threshold 0.301" in text and verdict in text
    assert "finds 10%" in text and "25% of its boxes" in text and "best-F1" in text and "too few" not in text
    assert "too few" in " ".join(answer(candidates([good], ours, 0.01), ours, 0.01))


def test_the_report_works_offline_in_a_browser_and_names_stay_text(trained, page):
    name = "=1+1<script>document.title='x'</script>$\\frac$"
    for row in trained.rows:
        record = record_of(trained.results, row)
        record["data"]["name"], record["settings"]["model"] = name, name
        (folder_of(trained.results, row) / "run.json").write_text(json.dumps(record))
    fishbench.leaderboard(results=trained.results)
    with (trained.results / "summary.csv").open() as stream:
        assert next(csv.DictReader(stream))["data"] == f"'{name}"
    made = fishbench.report(max_fpr=0.2, results=trained.results)
    assert len(made["figures"]) == 8 and {file[-3:] for file in made["figures"]} == {"png", "svg"}
    alone = shutil.copy(made["report"], trained.results.parent / "alone.html")
    assert (
        fishbench.report(max_fpr=0.2, results=trained.results)
        and alone.read_bytes() == (trained.results / "report.html").read_bytes()
    )

    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(alone.as_uri())
    assert page.title() == "fishbench report" and name in page.inner_text("h2")
    assert page.inner_text(".answer").startswith("For a false fish in at most 20%")
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) > 4 and all(widths) and page.locator("figure").count()
    assert [url for url in requests if not url.startswith("data:")] == [alone.as_uri()]


@pytest.mark.parametrize("command", ["leaderboard", "report"])
def test_an_empty_results_folder_is_explained(command, tmp_path, capsys):
    assert main([command, "--results", str(tmp_path)]) == 2
    assert "`bench run`" in capsys.readouterr().err


def test_the_report_opens_with_the_runs_that_have_checkpoints(trained):
    record = record_of(trained.results, trained.rows[0])
    record["scores"]["threshold"] = 0.3  # a group of its own
    (folder_of(trained.results, trained.rows[0]) / "run.json").write_text(json.dumps(record))
    (folder_of(trained.results, trained.rows[0]) / "model.safetensors").unlink()
    own, recorded = fishbench.report(max_fpr=0.2, results=trained.results)["answers"].items()
    assert own[0].startswith("2.") and "only its record" in recorded[1] and "only its record" not in own[1]
