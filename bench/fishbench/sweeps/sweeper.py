"""`bench sweep`: check every run of a plan, then make those that are missing."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from fishbench.classifier import runner as classifier_runner
from fishbench.console import stderr
from fishbench.errors import BAD_INPUT, RunFailed, UsageError, explain
from fishbench.runs import runner
from fishbench.runs.inputs import Reader
from fishbench.runs.job import Job
from fishbench.runs.settings import Places, as_list
from fishbench.sweeps.plan import expand

Options = dict[str, Any]
Outcome = dict[str, Any]  # a leaderboard row, or at least its run, status and error


@dataclass(frozen=True)
class _Planned:
    requests: dict[str, Options]  # for one run, by what they test it on
    name: str
    state: str  # done, started, new or refused
    error: str | None = None

    @property
    def is_branch(self) -> bool:
        return any(options.get("branch") and options.get("ood") for options in self.requests.values())


def sweep(
    plans: Places, *, dry_run: bool = False, workers: int | None = None, address: str | None = None, **overrides: Any
) -> dict[str, Any]:
    """Make every run of one or more presets or TOML files. Return `runs`, and the `failures` among them.

    The overrides are `models`, `fractions`, `sources`, `picks`, `seeds` and any option of `run`.
    """
    if workers is not None and workers < 1:
        raise UsageError(f"--workers must be 1 or more, not {workers}.")
    reader = Reader()
    planned = _plan(
        [run for plan in as_list(plans) for run in expand(plan, overrides)], reader, is_remote=bool(address)
    )
    outcomes = {each.name: {"run": each.name, "status": each.state, "error": each.error} for each in planned}
    if not dry_run:
        for each in planned:
            if each.state == "refused":
                stderr.print(f"Cannot run {each.name}: {each.error}")
            elif each.state == "done":
                outcomes[each.name] = attempt(each.requests, reader)
        waiting = [each for each in planned if each.state in ("started", "new")]
        waiting.sort(key=lambda each: each.is_branch)  # or parallel workers would wait for one trunk after another
        for name, outcome in _with_progress(_make(waiting, reader, workers, address), len(waiting), len(planned)):
            outcomes[name] = {"run": name} | outcome
    runs = [{"run": name} | outcome for name, outcome in outcomes.items()]
    return {"runs": runs, "failures": [run for run in runs if run["error"]], "dry_run": dry_run}


def attempt(requests: dict[str, Options], reader: Reader | None = None) -> Outcome:
    try:
        return [_prepare(options, reader or Reader()).finish() for options in requests.values()][-1]
    except RunFailed as error:
        return error.row or {"status": "failed", "error": str(error)}
    except BAD_INPUT as error:
        return {"status": "refused", "error": explain(error)}


def _prepare(options: Options, reader: Reader) -> Job:
    rest = {key: value for key, value in options.items() if key != "task"}
    return classifier_runner.prepare(**rest) if options["task"] == "classify" else runner.prepare(reader, **rest)


def _plan(requests: Sequence[Options], reader: Reader, *, is_remote: bool) -> list[_Planned]:
    """Equal runs once. Weights are fetched here, so that a missing file shows now and not after hours."""
    planned: dict[str, _Planned] = {}
    weights_checked: dict[str, str | None] = {}
    for options in requests:
        name = " ".join(
            f"{key}={options[key]}"
            for key in ("model", "data", "ood", "ood_source", "ood_pick", "seed")
            if key in options
        )
        try:
            job = _prepare(options | {"device": "cpu"} if is_remote else options, reader)  # its GPUs are elsewhere
            name, state = job.folder.path.name, job.folder.state()
            key = f"{job.record['settings']['model']} {job.record['weights']['source']}"
            if state != "done" and key not in weights_checked:
                weights_checked[key] = _problem_with_weights(job)
            error = None if state == "done" else weights_checked[key]
        except BAD_INPUT as problem:
            error = explain(problem)
        entry = planned.setdefault(name, _Planned({}, name, "refused" if error else state, error))
        entry.requests.setdefault(repr([options.get(key) for key in ("ood_test", "divided", "results")]), options)
    return list(planned.values())


def _problem_with_weights(job: Job) -> str | None:
    try:
        job.make_worker()
    except BAD_INPUT as error:
        return explain(error)
    return None


def _make(
    waiting: Sequence[_Planned], reader: Reader, workers: int | None, address: str | None
) -> Iterator[tuple[str, Outcome]]:
    if waiting and (address or (workers or 1) > 1):
        from fishbench.sweeps.cluster import on_ray

        return on_ray(attempt, {each.name: each.requests for each in waiting}, workers, address)
    return ((each.name, attempt(each.requests, reader)) for each in waiting)


def _with_progress(made: Iterator[tuple[str, Outcome]], count: int, total: int) -> Iterator[tuple[str, Outcome]]:
    stderr.print(f"Sweep: {total} runs, {count} still to make.")
    started = time.monotonic()
    for number, (name, outcome) in enumerate(made, 1):
        left = timedelta(seconds=round((time.monotonic() - started) / number * (count - number)))
        stderr.print(f"Sweep {total - count + number}/{total}: {name} {outcome['status']}. About {left} left.")
        yield name, outcome
