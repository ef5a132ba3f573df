import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from fishbench import ModelError
from fishbench_adapters.models import find_model
from support.commands import BENCH, flags
from support.datasets import save


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("RT-DETR", "rtdetr-l"),
        ("rtmdet", "rtmdet-l"),
        ("fasterrcnn", "faster-rcnn"),
        ("Faster R-CNN", "faster-rcnn"),
        ("YOLOv8L", "yolov8l"),
        ("yolov11n_seg", "yolo11n-seg"),
        ("SSD-MobileNet V2", "ssd-mobilenetv2"),
    ],
)
def test_spellings(typed, name):
    assert find_model(typed).name == name


def test_the_nearest_name_is_suggested():
    with pytest.raises(ModelError, match=r"Did you mean rtmdet-tiny\?"):
        find_model("rtmdet-tini")


def test_the_documented_example_adapter_runs_as_a_plug_in(small, tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "adapters.md").read_text()
    save(tmp_path / "site/fcos_adapter.py", re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    target = re.search(r'entry-points\."fishbench\.adapters"\]\nfcos = "(.*)"', page)[1]
    save(tmp_path / "site/example-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: example\nVersion: 1\n")
    save(tmp_path / "site/example-1.dist-info/entry_points.txt", f"[fishbench.adapters]\nfcos = {target}\n")

    def bench(*arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        return json.loads(subprocess.check_output([*BENCH, *arguments, "--json"], env=environment))

    assert "fcos" in [row["model"] for row in bench("models")["models"]]
    row = bench("run", *flags(small | {"model": "FCOS", "weights": "none", "ood": 0.4, "results": tmp_path / "out"}))
    assert (row["model"], row["status"], row["ood_images"]) == ("fcos", "done", 2)
