import csv
import json
import sys

BENCH = [sys.executable, "-m", "fishbench"]


def flags(options):
    return [str(word) for name, value in options.items() for word in (f"--{name.replace('_', '-')}", value)]


def leaderboard(results):
    with (results / "leaderboard.csv").open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def folder_of(results, row):
    return results / "runs" / row["run"]


def record_of(results, row):
    return json.loads((folder_of(results, row) / "run.json").read_text())
