"""`bench run` beside stock ultralytics, from scratch, on the same images, with both sides put through one scorer.

    python tests/speed/training.py [--model yolov8n --data tank --ood 0.3 --epochs 30 --imgsz 256 --repeats 1]

Each side is a whole process: start-up, training with validation every epoch, and prediction on the test images.
"""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import mean

from measuring import measure

import fishbench
from fishbench.runs.inputs import gather_inputs
from fishbench.runs.settings import Settings
from fishbench_adapters.models import find_model


def lay_out_for_stock(inputs, folder):
    """A copy, because ultralytics writes into its dataset."""
    places = {f"images/{name}": inputs.split(name) for name in ("train", "val")} | {
        "predict/test": inputs.split("test")
    }
    places["images/train"] += inputs.ood_train()
    places |= {f"predict/{source.name}": source.part("test") for source in inputs.tested}
    for place, samples in places.items():
        labels = folder / place.replace("images", "labels")
        labels.mkdir(parents=True, exist_ok=True)
        (folder / place).mkdir(parents=True, exist_ok=True)
        for sample in samples:
            shutil.copyfile(sample.path, folder / place / Path(sample.path).name)
            if place.startswith("images") and len(sample.labels):
                text = Path("/labels/".join(sample.path.rsplit("/images/", 1))).with_suffix(".txt")
                shutil.copyfile(text, labels / text.name)
    (folder / "data.yaml").write_text(f"train: images/train\nval: images/val\nnames: {json.dumps(inputs.classes)}\n")


def run_stock(options, inputs, folder):
    lay_out_for_stock(inputs, folder)
    script = Path(__file__).with_name("stock_ultralytics.py")
    command = [sys.executable, script, options.model, folder, options.epochs, options.imgsz, options.device]
    measured = measure(command, folder / "log")
    scores = fishbench.score(options.data, folder / "test.json", masks=find_model(options.model).masks)
    for source in inputs.tested:
        rows = json.loads((folder / f"{source.name}.json").read_text())
        fooled = {row["file_name"] for row in rows if row["score"] >= scores["threshold"]}
        scores[f"fpr_{source.name}"] = len(fooled) / len(source.part("test"))
    return measured, scores


def run_ours(options, inputs, folder):
    folder.mkdir(parents=True)
    flags = [f"--{name}={getattr(options, name)}" for name in ("model", "data", "ood", "epochs", "imgsz", "device")]
    command = [sys.executable, "-m", "fishbench", "run", *flags, "--weights=none", f"--results={folder}", "--json"]
    measured = measure(command, folder / "log")
    return measured, json.loads(measured.output)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    defaults = {
        "model": "yolov8n",
        "data": "tank",
        "ood": 0.3,
        "epochs": 30,
        "imgsz": 256,
        "device": "cpu",
        "repeats": 1,
    }
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", default=default, type=type(default))
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave both sides' outputs")
    options = parser.parse_args()
    inputs = gather_inputs(
        Settings(model=options.model, data=options.data, ood=options.ood), masks=False, training=True
    )

    seconds = {"stock": [], "fishbench": []}
    with tempfile.TemporaryDirectory() as scratch:
        for repeat in range(options.repeats):
            for side, run in (("stock", run_stock), ("fishbench", run_ours)):
                measured, scores = run(options, inputs, (options.keep or Path(scratch)).resolve() / f"{side}-{repeat}")
                seconds[side].append(measured.seconds)
                keys = [key for key in ("map", "map50", "mask_map", "mask_map50") if key in scores]
                figures = "  ".join(f"{key} {scores[key]:.3f}" for key in keys)
                rate = mean(scores[f"fpr_{source.name}"] for source in inputs.tested)
                print(
                    f"{side:10}{measured.seconds:7.1f} s {measured.peak_mb:6.0f} MB  {figures}  mean FPR {rate:.1%}",
                    flush=True,
                )
    print("Speed ratio:", ", ".join(f"{stock / ours:.2f}x" for stock, ours in zip(*seconds.values(), strict=True)))


if __name__ == "__main__":
    main()
