import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

from fishbench.demo.scenes import draw_data
from support.server import serving

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

_REAL_DATA = os.environ.get("BENCH_DATA")


@pytest.fixture(scope="session", autouse=True)
def _private_places(tmp_path_factory):
    """No test touches the user's cache or data, and every download goes to an empty loopback server."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch, serving(home / "nothing") as server:
        patch.setenv("BENCH_CACHE", str(home / "cache"))
        patch.setenv("BENCH_DATA", str(home / "data"))
        patch.setenv("BENCH_MIRROR", server.url)
        yield


@pytest.fixture
def real_data(monkeypatch):
    if not (_REAL_DATA and Path(_REAL_DATA, "samples").is_dir()):
        pytest.skip("BENCH_DATA does not hold the real sample images")
    monkeypatch.setenv("BENCH_DATA", _REAL_DATA)
    return Path(_REAL_DATA)


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A loopback server that stands in for every download address, with an empty cache and data folder."""
    with serving(tmp_path / "served") as server:
        monkeypatch.setenv("BENCH_MIRROR", server.url)
        monkeypatch.setenv("BENCH_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("BENCH_DATA", str(tmp_path / "data"))
        yield server


@pytest.fixture(scope="session")
def drawn(tmp_path_factory):
    """The demo's tank and clutter."""
    return draw_data(tmp_path_factory.mktemp("drawn"))


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """Options for a run of a second or two: 5 training frames with masks, and 40 fish-free images."""
    from support.datasets import blob_scenes, noise_folder, write_yolo

    folder = tmp_path_factory.mktemp("small")
    tank = write_yolo(folder / "tank", blob_scenes(["train"] * 5 + ["val"] * 2 + ["test"] * 2), polygons=True)
    clutter = noise_folder(folder / "clutter", 40)
    return {"data": tank, "ood_source": clutter, "ood_test": clutter, "epochs": 1, "imgsz": 64, "batch": 4}


@pytest.fixture(scope="session")
def _trained(tmp_path_factory):
    """Two short runs that find most of the fish in a plain tank, the first with many false positives."""
    import fishbench
    from support.datasets import blob_scenes, lookalike_folder, write_yolo

    folder = tmp_path_factory.mktemp("trained")
    scenes = blob_scenes(["train"] * 48 + ["val"] * 6 + ["test"] * 8)
    scenes[-1].boxes = []  # a fish with no label: an empty frame with a false positive
    options = {"model": "yolov8n", "weights": "none", "epochs": 15, "imgsz": 64, "batch": 4, "lr": 0.002}
    options |= {"data": write_yolo(folder / "tank", scenes), "threshold": 0.2, "device": "cpu"}
    options["ood_source"] = options["ood_test"] = lookalike_folder(folder / "clutter", 120)
    rows = [fishbench.run(**options, ood=ood, results=folder / "results") for ood in (0, 0.25)]
    return folder / "results", options, rows


@pytest.fixture
def trained(_trained, tmp_path):
    """A copy of those runs' results folder, their options and their rows."""
    results, options, rows = _trained
    copy = shutil.copytree(results, tmp_path / "results")
    return SimpleNamespace(results=copy, options=options | {"results": copy}, rows=rows)


@pytest.fixture
def page():
    """A real browser's tab, which can reach only this machine."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline)
        yield browser.new_page(viewport={"width": 1400, "height": 900})
        browser.close()
