"""fishbench beside the stock tools. Each side is a whole process, and the two take turns.

python tests/speed/beside_stock.py [--size small|large|gpu] [--only LINE...] [--models M...] [--repeats N] [--no-amp]
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import count, cycle
from multiprocessing import get_context
from pathlib import Path
from statistics import mean, median

import materials
from measuring import measure
from workloads import WORKLOADS

from fishbench.scoring.protocol import DEFAULT_THRESHOLD, NAMED_SOURCES
from fishbench_adapters.models import find_model

HERE = Path(__file__).parent
FRACTIONS = (0, 0.1, 0.2, 0.3, 0.4, 0.5)
LIBRARIES = {"YOLOv8": "ultralytics", "RT-DETR": "ultralytics", "RTMDet": "mmdet"}


def aside(function, *arguments):
    """In a process of its own, because a child's peak memory starts at its parent's."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def accuracy(row, sources, key="map50"):
    return f"{row[key]:.3f}, {mean(row[f'fpr_{name}'] for name in sources):.1%}"


class Benchmark:
    def __init__(self, options, folder):
        self.options, self.folder, self.load = options, folder, WORKLOADS[options.size]
        self.cases = [case for case in self.load.cases if not options.models or case.model in options.models]
        self.device = "cuda" if options.size == "gpu" else "cpu"
        self.flags = [f"--device={self.device}", *["--no-amp"] * options.no_amp]
        self.orders = cycle([1, -1])  # which side goes first
        self.numbers = count(time.time_ns())

    def made(self, name, make, *arguments):
        if not (path := self.folder / name).exists():
            aside(make, *arguments, path)
        return path

    def bench(self, *arguments, results=None):
        """With an empty cache, so that indexing the images counts."""
        place = self.folder / str(next(self.numbers))
        command = ["env", f"BENCH_CACHE={place}", sys.executable, "-m", "fishbench", *arguments, "--json"]
        measured = measure([*command, f"--results={results or place / 'results'}"], place.with_suffix(".log"))
        return measured, json.loads(measured.output)

    def stock(self, case, *jobs):
        place, spec = self.folder / str(next(self.numbers)), find_model(case.model)
        common = {"library": LIBRARIES.get(spec.family, "torchvision"), "model": spec.name, "variant": spec.variant}
        common |= {"imgsz": case.imgsz, "device": self.device, "epochs": case.epochs, "lr": spec.recipe.lr}
        listing = [common | job | {"folder": place / str(number)} for number, job in enumerate(jobs)]
        place.with_suffix(".json").write_text(json.dumps(listing, default=str))
        measured = measure([sys.executable, HERE / "stock", place.with_suffix(".json")], place.with_suffix(".log"))
        return measured, [job["folder"] for job in listing]

    def checkpoint(self, case, run=None):
        trained_at = run and (run / "model.safetensors").stat().st_mtime_ns  # --keep may hold an earlier training's
        name = f"{case.model}-{case.imgsz}-{trained_at or 'backbone'}"
        return next(self.made(name, materials.native_checkpoint, case.model, case.imgsz, run).iterdir())

    def start(self, case):
        return None if case.weights == "none" else self.checkpoint(case)

    def layout(self, ood):
        return self.made(f"data-{ood}", materials.lay_out, self.load.data, ood)

    def training_flags(self, case, weights=None):
        settings = {"model": case.model, "data": self.load.data, "imgsz": case.imgsz, "epochs": case.epochs}
        settings["weights"] = weights or self.start(case) or "none"
        return [*(f"--{name}={value}" for name, value in settings.items()), *self.flags]

    def training_job(self, case, ood, sources):
        predict = {name: self.layout(ood) / "images" / name for name in ("test", *sources)}
        return {"data": self.layout(ood), "weights": self.start(case), "predict": predict}

    def train(self, case, *, again):
        results = self.folder / f"trained-{case.model}"
        if again:
            shutil.rmtree(results, ignore_errors=True)
        measured, row = self.bench("run", *self.training_flags(case), "--ood=0.3", "--ood-test=coco", results=results)
        return measured, row, results / "runs" / row["run"]

    def compare(self, title, stock, ours):
        """`ours` holds our sides by title. Each side returns its measurement and its accuracy."""
        turns = []
        for _ in range(self.options.repeats):
            order = next(self.orders)
            turns.append([side() for side in [stock, *ours.values()][::order]][::order])
        for number, variant in enumerate(ours, 1):
            pairs = [(turn[0][0], turn[number][0]) for turn in turns]
            ratios = sorted(theirs.seconds / own.seconds for theirs, own in pairs)
            spread = f" ({ratios[0]:.2f} to {ratios[-1]:.2f})" * (len(ratios) > 1)
            seconds = " / ".join(f"{median(each.seconds for each in side):.4g}" for side in zip(*pairs, strict=True))
            memory = " / ".join(f"{max(each.peak_mb for each in side):,.0f}" for side in zip(*pairs, strict=True))
            scores = f"{turns[-1][0][1]} / {turns[-1][number][1]}"
            print(f"| {title}{variant} | {seconds} | {median(ratios):.2f}x{spread} | {memory} | {scores} |", flush=True)

    def training(self, case):
        def stock():
            measured, [folder] = self.stock(case, self.training_job(case, 0.3, ["coco"]))
            return measured, accuracy(aside(materials.stock_scores, folder, self.load.data, ["coco"]), ["coco"])

        def ours():
            measured, row, _ = self.train(case, again=True)
            return measured, accuracy(row, ["coco"])

        self.compare(f"Training {case}, {case.epochs} ep", stock, {"": ours})

    def scoring(self, case):
        weights, images = self.checkpoint(case, self.train(case, again=False)[2]), self.layout(0.3) / "images"
        photos = self.made("photos", materials.photographs, self.load.photographs)

        def stock():
            predict = {"photos": photos, "val": images / "val", "test": images / "test"}
            measured, [folder] = self.stock(case, {"weights": weights, "predict": predict})
            row = aside(materials.stock_scores, folder, self.load.data, ["photos"])
            return measured, accuracy(row, ["photos"], "map")

        def ours():
            flags = [f"--model={case.model}", f"--weights={weights}", f"--imgsz={case.imgsz}", *self.flags]
            measured, row = self.bench("audit", *flags, f"--data={self.load.data}", f"--ood-test={photos}")
            return measured, accuracy(row, ["photos"], "map")

        self.compare(f"Scoring {case}", stock, {"": ours})

    def video(self, case):
        load, run = self.load, self.train(case, again=False)[2]
        file = self.made("tank.mp4", materials.video, load.data, load.video_frames, load.video_size)

        def stock():
            job = {"weights": self.checkpoint(case, run), "predict": {"video": file}, "floor": DEFAULT_THRESHOLD}
            measured, [folder] = self.stock(case, job)
            return measured, f"{materials.stock_count(folder / 'video.jsonl')} boxes"

        def ours():
            measured, row = self.bench("predict", run, file, f"--threshold={DEFAULT_THRESHOLD}", self.flags[0])
            return measured, f"{row['detections']} boxes"

        self.compare(f"Video {case}", stock, {"": ours})

    def bias(self):
        case = self.load.bias
        start = self.train(next(each for each in self.load.cases if each.model == case.model), again=False)[2]

        def side(update):
            flags = [*self.training_flags(case, start), "--ood=0.3", "--ood-test=coco", f"--update={update}"]
            measured, row = self.bench("run", *flags)
            return measured, f"{accuracy(row, ['coco'])}, {row['train_seconds']} s in epochs"

        self.compare(f"Bias-only {case}, {case.epochs} ep", lambda: side("all"), {"": lambda: side("bias")})

    def map(self):
        folder = self.made("dense", materials.dense_schools, self.load.dense_images)

        def side(name):
            measured = measure([sys.executable, HERE / "dense_map.py", name, folder], folder / "log")
            result = json.loads(measured.output)
            return replace(measured, seconds=result["seconds"]), f"{result['map']:.7f}"

        for stock in ("default", "trimmed"):
            title = f"mAP of {self.load.dense_images:,} dense images, {stock} pycocotools"
            self.compare(title, partial(side, stock), {"": partial(side, "ours")})

    def sweep(self):
        case, plan = self.load.sweep, self.folder / "plan.toml"
        plan.write_text(f"fractions = {list(FRACTIONS)}\n")

        def means(rows):
            keys = ["map50", *(f"fpr_{name}" for name in NAMED_SOURCES)]
            return accuracy({key: mean(row[key] for row in rows) for key in keys}, NAMED_SOURCES)

        def stock():
            measured, folders = self.stock(case, *(self.training_job(case, ood, NAMED_SOURCES) for ood in FRACTIONS))
            return measured, means([aside(materials.stock_scores, at, self.load.data, NAMED_SOURCES) for at in folders])

        def ours(*flags):
            measured, result = self.bench("sweep", plan, *self.training_flags(case), *flags)
            return measured, means(result["runs"])

        variants = [[], ["--ood-pick=hard"], ["--branch"]]
        if self.device == "cpu":  # a run for each core does more than one run on all of them
            workers = f"--workers={min(len(os.sched_getaffinity(0)), len(FRACTIONS))}"
            variants[1:2] = [[workers], [workers, "--ood-pick=hard"]]
        sides = {"".join(f", `{flag}`" for flag in flags): partial(ours, *flags) for flags in variants}
        self.compare(f"Sweep {case}, {case.epochs} ep", stock, sides)

    def commands(self):
        case = self.cases[0]
        again = ["run", *self.training_flags(case), "--ood=0.3", f"--results={self.folder / 'again'}"]
        for title, arguments in {"`--help`": ["--help"], "`models`": ["models"], "A finished run": again}.items():
            command = [Path(sys.executable).with_name("bench"), *arguments]
            _, *turns = (measure(command, self.folder / "log") for _ in range(6))
            low, _, middle, _, high = sorted(each.seconds for each in turns)
            print(f"| {title} | {middle:.2f} ({low:.2f} to {high:.2f}) | | {turns[0].peak_mb:.0f} | |", flush=True)


def main():
    per_family, others = ["training", "scoring", "video"], ["bias", "map", "sweep", "commands"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=WORKLOADS, default="small")
    parser.add_argument("--only", nargs="+", choices=per_family + others, default=per_family + others)
    parser.add_argument("--models", nargs="+", help="those of the size's models to measure")
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--no-amp", action="store_true", help="fishbench in float32, as on a CPU with no bf16")
    parser.add_argument("--keep", type=Path, help="a folder that keeps inputs, logs and trained models between calls")
    options = parser.parse_args()
    os.environ.setdefault("BENCH_DATA", str(materials.locate("tank").path.parent))
    print("| Work | Seconds | Ratio | Peak MB | Accuracy |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        (folder := (options.keep or Path(scratch)).resolve() / options.size).mkdir(parents=True, exist_ok=True)
        benchmark = Benchmark(options, folder)
        for line in options.only:
            for arguments in [[case] for case in benchmark.cases] if line in per_family else [[]]:
                getattr(benchmark, line)(*arguments)


if __name__ == "__main__":
    main()
