"""The real FiftyOne App, on a real MongoDB, in a real browser."""

import io
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
import psutil
import pymongo
import pytest
from PIL import Image
from playwright.sync_api import expect

import fishbench
from fishbench.inspection.database import database
from fishbench.runs.tags import read_tags
from fishbench.scoring.found import Predictions
from support.commands import BENCH, folder_of, leaderboard
from support.datasets import write_enhanced

_PATIENCE_MS = 45_000
_COUNT_VIEWS = """
import json, fiftyone as fo
dataset = fo.load_dataset("fishbench")
counts = {name: len(dataset.load_saved_view(name)) for name in dataset.list_saved_views()}
sums = {name: dataset.match({"source": "in-domain", name.replace("_missed", "_part"): "test"}).sum(name)
        for name in dataset.get_field_schema() if name.endswith("_missed")}
print(json.dumps(counts | sums | {"tags": dataset.count_sample_tags()}))
"""


@contextmanager
def _inspecting(results, *runs):
    command = [*BENCH, "inspect", *runs, "--no-browser", "--results", results]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            lines = []
            for line in process.stderr:
                lines.append(line)
                if line.startswith("FiftyOne is at"):
                    break
            assert process.poll() is None and "http://127.0.0.1:" in line, lines
            family = psutil.Process(process.pid).children(recursive=True)
            yield line.split()[-1], family
        finally:
            process.send_signal(signal.SIGINT)
            process.stderr.read()
    assert process.returncode == 0 and not psutil.wait_procs(family, timeout=10)[1]


def _ours(uri):
    with pymongo.MongoClient(uri) as client:
        return [name for name in client.list_database_names() if name.startswith("fishbench")]


def _views(uri):
    settings = {"FIFTYONE_DATABASE_URI": uri, "FIFTYONE_DATABASE_NAME": _ours(uri)[0], "FIFTYONE_DO_NOT_TRACK": "true"}
    return json.loads(
        subprocess.check_output([sys.executable, "-c", _COUNT_VIEWS], env=os.environ | settings).splitlines()[-1]
    )


def test_the_app_shows_the_false_fish_and_a_tag_set_there_changes_the_score(trained, page, monkeypatch):
    before, after = trained.rows
    stored = Predictions.load(
        next(folder_of(trained.results, before).glob(f"detections/clutter-{'?' * 16}.npz"))
    ).split("test")
    worst, found = max(zip(stored.samples, stored.found, strict=True), key=lambda pair: pair[1].scores.max(initial=0))
    page.set_default_timeout(_PATIENCE_MS)
    with _inspecting(trained.results, before["run"]) as (address, family):
        listening = {c.laddr.ip for each in family for c in each.net_connections() if c.status == psutil.CONN_LISTEN}
        assert listening == {"127.0.0.1"} and "mongod" in {each.name() for each in family}
        page.goto(address)
        page.get_by_text("Dismiss").click()
        expect(page.locator("[data-cy=entry-counts]")).to_contain_text(f"{before['fp_images_clutter']} samples")
        tile, drawn = page.locator("[data-cy=looker]").first, np.zeros((0, 2))
        for _ in range(100):
            pixels = np.asarray(Image.open(io.BytesIO(tile.screenshot())).convert("RGB")).astype(int)
            if len(drawn := np.argwhere(abs(pixels - (255, 45, 149)).sum(2) < 90)[:, ::-1]):
                break
        boxes = found.boxes_xyxy[found.scores >= before["threshold"]]
        extent = np.r_[drawn.min(0), drawn.max(0)] * worst.width / pixels.shape[1]
        assert extent == pytest.approx(np.r_[boxes[:, :2].min(0), boxes[:, 2:].max(0)], abs=4)

        tile.hover()
        tile.click(position={"x": 10, "y": 5})  # its check box
        page.locator("[data-cy=action-tag-sample-labels]").click()
        page.locator("[data-cy=tagger-switch-sample]").click()
        page.locator("[data-cy=sample-tag-input]").fill("real-fish")
        page.keyboard.press("Enter")
        page.get_by_text("Apply").click()
        deadline = time.monotonic() + 30
        while not read_tags(trained.results).by_digest and time.monotonic() < deadline:
            time.sleep(0.2)
    assert read_tags(trained.results).by_digest == {worst.digest: ["real-fish"]}
    (line,) = (line for line in leaderboard(trained.results) if line["run"] == before["run"])
    assert (int(line["fp_images_clutter"]), int(line["images_clutter"])) == (
        before["fp_images_clutter"] - 1,
        before["images_clutter"] - 1,
    )

    # That database is gone. A second look, on a server that the user runs, has the tag and the leaderboard's counts.
    with database() as uri, pymongo.MongoClient(uri) as client:
        client.fiftyone.datasets.insert_one(theirs := {"name": "theirs", "persistent": False})
        monkeypatch.setenv("FIFTYONE_DATABASE_URI", uri)
        with _inspecting(trained.results, before["run"], after["run"]):
            views = _views(uri)
        assert list(client.fiftyone.datasets.find()) == [theirs] and not _ours(uri)
    assert views["tags"] == {"real-fish": 1}
    rows = {row["run"][-6:]: row for row in fishbench.leaderboard(results=trained.results)["runs"]}
    for ending, row in rows.items():
        own = {name.partition(":")[0]: count for name, count in views.items() if name.endswith(ending)}
        assert own["OOD false positives"] == own["OOD false positives in clutter"] == row["fp_images_clutter"]
        assert own["Empty frames"] == row["images_empty"] and own["Training pool"] > 30
        assert own["False boxes as patches"] >= round(row["fp_boxes_clutter"] * row["images_clutter"])
        assert next(count for name, count in views.items() if name.endswith(f"{ending}_missed")) == round(
            7 * (1 - row["recall"])
        )
    fixed = next(count for name, count in views.items() if name.startswith("Fixed since"))
    assert fixed >= before["fp_images_clutter"] - 1 - after["fp_images_clutter"] > 0


def test_a_classifiers_mistakes_are_a_view(tmp_path, monkeypatch):
    data = write_enhanced(tmp_path / "water", range(10))
    (data / "raw/0.png").rename(data / "enhanced/stretch/100.png")
    row = fishbench.train_classifier(data=data, folds=2, imgsz=64, results=tmp_path / "results")
    with database() as uri:
        monkeypatch.setenv("FIFTYONE_DATABASE_URI", uri)
        with _inspecting(tmp_path / "results", row["run"]):
            assert _views(uri)["Mistakes"] == round(30 * (1 - row["accuracy"])) > 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"PATH": ""}, "conda install -c conda-forge mongodb"),
        ({"FIFTYONE_DATABASE_URI": "nonsense://"}, "No MongoDB answers"),
    ],
)
def test_with_no_database_it_says_what_to_do(change, message, trained):
    command = [*BENCH, "inspect", trained.rows[0]["run"], "--results", trained.results]
    done = subprocess.run(command, env=os.environ | change, capture_output=True, text=True)
    assert done.returncode == 2 and message in done.stderr and done.stderr.count("\n") == 1
