"""Keeping every core, or a GPU, busy from threads. Decoding and torch's operations release the interpreter's lock."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from fishbench.training.hardware import Hardware

_MAX_WORKERS = 16
_MAX_CPU_NETWORKS = 4  # more would wait for the interpreter's lock

Job = TypeVar("Job")
Made = TypeVar("Made")


def in_chunks(jobs: Iterable[Job], size: int) -> Iterator[list[Job]]:
    stream = iter(jobs)
    while chunk := list(islice(stream, size)):
        yield chunk


def in_batches(
    make: Callable[[Job], Made], batches: Iterable[Sequence[Job]], hardware: Hardware
) -> Iterator[list[Made]]:
    """Make each batch's items on every core. A GPU is kept fed two batches ahead; on a CPU the step needs the cores."""
    ahead = 0 if hardware.device.type == "cpu" else 2
    with ThreadPoolExecutor(min(hardware.cores, _MAX_WORKERS)) as pool:
        yield from map(list, _read_ahead((pool.map(make, batch) for batch in batches), ahead))


def networks_at_once(hardware: Hardware) -> int:
    """A pass has many small and serial parts, so cores do more on a batch each than on one together."""
    if hardware.device.type != "cpu":
        return 1
    return max(count for count in range(1, _MAX_CPU_NETWORKS + 1) if hardware.cores % count <= hardware.cores // 8)


def in_lanes(
    make: Callable[[Job], Made], jobs: Iterable[Job], hardware: Hardware, gpu_lanes: int = _MAX_WORKERS
) -> Iterator[Made]:
    """`map`, on threads that divide the cores between them. Beside a GPU, the spare ones decode."""
    lanes = networks_at_once(hardware) if hardware.device.type == "cpu" else min(hardware.cores, gpu_lanes)
    pool = ThreadPoolExecutor(lanes, initializer=hardware.claim, initargs=(hardware.cores // lanes,))
    try:
        for future in _read_ahead((pool.submit(make, job) for job in jobs), lanes + 1):
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)
        hardware.claim(hardware.cores)  # new threads start with the number that was set last


def _read_ahead(started: Iterator[Job], count: int) -> Iterator[Job]:
    """The same jobs, each given out once `count` later ones have been started."""
    pending = deque(islice(started, count))
    for job in started:
        pending.append(job)
        yield pending.popleft()
    while pending:
        yield pending.popleft()
