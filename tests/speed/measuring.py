"""Timing a whole process, from start-up to exit."""

import os
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from threading import Event, Thread

import psutil


@dataclass
class Measured:
    seconds: float
    peak_mb: float
    output: str


def measure(command, log):
    with open(log, "w") as errors:
        started = time.perf_counter()
        with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=errors, text=True) as process:
            totals, ended = [], Event()
            Thread(target=_watch_family, args=(psutil.Process(process.pid), ended, totals)).start()
            try:
                output = process.stdout.read()
            finally:
                ended.set()
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
    if status:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{log.read_text()[-3000:]}")
    return Measured(seconds, max([usage.ru_maxrss / 1024, *totals]), output)


def _watch_family(parent, ended, totals):
    """The memory of a process with its loaders or workers, which the kernel's own peak leaves out."""
    while not ended.wait(2):
        with suppress(psutil.Error):
            if children := parent.children(recursive=True):
                totals.append(sum(each.memory_full_info().pss for each in (parent, *children)) / 2**20)
