"""Runs as Ray tasks, on this machine or on a cluster that shares the results folder."""

import math
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest.mock import patch

from fishbench.errors import UsageError, require_extra

_RETRIES = 3
_FORWARDED = ("BENCH_DATA", "BENCH_CACHE", "BENCH_MIRROR")

Work = Callable[[dict[str, Any]], dict[str, Any]]


def on_ray(
    work: Work, runs: Mapping[str, dict[str, Any]], workers: int | None, address: str | None
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each run's outcome as it ends. Ray repeats the task of a lost worker, which resumes from its folder."""
    ray = _connect(address)
    try:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        workers, cpus, gpus = shares(nodes, workers)
        environment = {name: os.environ[name] for name in _FORWARDED if name in os.environ}
        environment["BENCH_THREADS"] = str(max(int(cpus), 1))
        # On a GPU each run has a new process, so that the last one's memory is free. Otherwise the imports are kept.
        task = ray.remote(num_cpus=cpus, num_gpus=gpus, max_retries=_RETRIES, max_calls=1 if gpus else 0)(_in_place)
        waiting = list(runs)
        running: dict[Any, str] = {}
        while waiting or running:
            while waiting and len(running) < workers:
                name = waiting.pop(0)
                running[task.remote(work, runs[name], os.getcwd(), environment)] = name
            [ended], _ = ray.wait(list(running))
            try:
                outcome = ray.get(ended)
            except ray.exceptions.RayError as error:
                cause = str(getattr(error, "cause", None) or error).strip().splitlines()[0]
                outcome = {"status": "failed", "error": f"Its Ray worker failed: {cause}"}
            yield running.pop(ended), outcome
    finally:
        ray.shutdown()


def shares(nodes: list[dict[str, float]], workers: int | None) -> tuple[int, float, float]:
    """How many runs go at once, and the cores and the part of a GPU that each takes. By default, one per GPU."""
    nodes = [node for node in nodes if node.get("GPU")] or nodes
    if not nodes:
        raise UsageError("The Ray cluster has no machine with a free core. Start its workers first.")
    places = [int(node.get("GPU") or 1) for node in nodes]
    workers = workers or sum(places)
    per_place = math.ceil(workers / sum(places))
    cpus = min(node["CPU"] / min(count * per_place, workers) for node, count in zip(nodes, places, strict=True))
    return workers, _ray_amount(cpus), _ray_amount(1 / per_place) if nodes[0].get("GPU") else 0


def _ray_amount(amount: float) -> float:
    """Ray takes whole numbers, or fractions of one unit in steps of 0.0001."""
    return int(amount) or math.floor(amount * 10_000) / 10_000


def _connect(address: str | None) -> Any:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if not address:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on Linux too, this keeps Ray on loopback
    ray = require_extra("ray", "ray")
    quiet = {"log_to_driver": False, "logging_level": "ERROR"}
    if address:
        try:
            ray.init(address, **quiet)
        except (ConnectionError, ValueError) as error:
            raise UsageError(f"No Ray cluster answers at {address}. Start one, or leave --address out.") from error
    else:
        # Even with the dashboard and usage reports off, this process would ask cloud metadata servers where it is.
        with patch("ray._private.node.Node.start_api_server"):
            ray.init("local", include_dashboard=False, object_store_memory=100 * 2**20, **quiet)
    return ray


def _in_place(work: Work, options: dict[str, Any], folder: str, environment: dict[str, str]) -> dict[str, Any]:
    os.chdir(folder)  # paths in the options may be relative
    os.environ.update(environment)
    return work(options)
