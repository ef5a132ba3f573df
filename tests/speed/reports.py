"""`bench leaderboard` and `bench report` on a study of many runs, made by relabelling the committed records.

python tests/speed/reports.py [--runs 50 500]
"""

import argparse
import itertools
import json
import shutil
import sys
import tempfile
from pathlib import Path

from measuring import measure

from fishbench.sweeps.plan import PRESETS

COMMITTED = Path(__file__).parents[2] / "results" / "runs"


def generate(results, count):
    originals = itertools.cycle(sorted(file.parent for file in COMMITTED.glob("yolov8n-tank-ood*/curves.json")))
    first = None
    mixes = [(0, None), *itertools.product(PRESETS["e1"]["fractions"][1:], PRESETS["e1"]["sources"])]
    grid = itertools.product(range(100), PRESETS["e1"]["models"], mixes)
    for (seed, model, (ood, source)), original in zip(itertools.islice(grid, count), originals, strict=False):
        folder = results / "runs" / f"{model}-{source}-{ood}-{seed}"
        shutil.copytree(original, folder, ignore=shutil.ignore_patterns("*.safetensors", "detections"))
        record = json.loads((folder / "run.json").read_text())
        first = first or record
        record |= {"run": folder.name, "weights": first["weights"]}
        record["settings"] = first["settings"] | {"model": model, "ood": ood, "seed": seed}
        record["ood"]["added"] = {source: 1} if source else {}
        (folder / "run.json").write_text(json.dumps(record))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, nargs="+", default=[50, 500])
    for count in parser.parse_args().runs:
        with tempfile.TemporaryDirectory() as scratch:
            generate(results := Path(scratch), count)
            for command in ("leaderboard", "report"):
                measured = measure([sys.executable, "-m", "fishbench", command, "--results", results], results / "log")
                print(f"{count:5} runs, {command:12} {measured.seconds:5.1f} s {measured.peak_mb:5.0f} MB", flush=True)


if __name__ == "__main__":
    main()
