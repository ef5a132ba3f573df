"""Checked downloads that resume."""

import hashlib
import os
from pathlib import Path

import requests
from filelock import FileLock
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeRemainingColumn

from fishbench_datasets.errors import DataError
from fishbench_datasets.limits import MAX_ARCHIVE_BYTES


def download(url: str, target: Path, checksum: str | None = None) -> Path:
    """Fetch `url` to `target` unless it is there. `checksum` is 'algorithm:digest'; the digest's start will do."""
    if target.exists():
        return target
    if mirror := os.environ.get("BENCH_MIRROR"):
        url = f"{mirror.rstrip('/')}/{url.partition('://')[2]}"
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(target.name + ".part")
    with FileLock(f"{target}.lock"):
        if target.exists():
            return target
        try:
            _transfer(url, partial, target.name)
        except requests.RequestException as error:
            cause = f"HTTP {error.response.status_code}" if error.response is not None else type(error).__name__
            raise DataError(f"Cannot download {url} ({cause}).") from error
        if checksum:
            algorithm, _, expected = checksum.partition(":")
            with partial.open("rb") as stream:
                actual = hashlib.file_digest(stream, algorithm).hexdigest()
            if not actual.startswith(expected):
                partial.unlink()
                raise DataError(f"{url} has the {algorithm} {actual[:32]}, not the published {expected}.")
        partial.replace(target)
    return target


def _transfer(url: str, partial: Path, name: str) -> None:
    have = partial.stat().st_size if partial.exists() else 0
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    with requests.get(url, headers=headers, stream=True, timeout=(10, 60)) as response:
        if have and response.status_code == requests.codes.range_not_satisfiable:
            partial.unlink()
            return _transfer(url, partial, name)
        response.raise_for_status()
        if response.status_code != requests.codes.partial_content:
            have = 0
        length = response.headers.get("Content-Length", "")
        total = have + int(length) if length.isdecimal() else None
        console = Console(stderr=True)
        console.print(f"Downloading {name}{f' ({total / 1e6:,.1f} MB)' if total else ''}", markup=False)
        columns = TextColumn(name, markup=False), BarColumn(), DownloadColumn(), TimeRemainingColumn()
        with Progress(*columns, console=console, transient=True) as bar, partial.open("ab" if have else "wb") as stream:
            task = bar.add_task(name, total=total, completed=have)
            for chunk in response.iter_content(1 << 16):
                if max(total or 0, stream.tell()) > MAX_ARCHIVE_BYTES:
                    raise DataError(f"{url} is larger than the limit of {MAX_ARCHIVE_BYTES:,} bytes.")
                stream.write(chunk)
                bar.advance(task, len(chunk))
