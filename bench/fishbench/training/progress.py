"""A bar with time left on a terminal, and a line per epoch anywhere."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from fishbench.console import stderr
from fishbench.training.selection import Epoch


@contextmanager
def step_bar(done: int, total: int) -> Iterator[Callable[[], None]]:
    columns = TextColumn("Training"), BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), TextColumn("left")
    options = {"transient": True, "refresh_per_second": 2, "speed_estimate_period": 300}
    with Progress(*columns, console=stderr, disable=not stderr.is_terminal, **options) as bar:  # type: ignore[arg-type]
        task = bar.add_task("", completed=done, total=total)
        yield lambda: bar.advance(task)


def report_epoch(epoch: Epoch, epochs: int, score_name: str) -> None:
    left = timedelta(seconds=round(epoch.seconds * (epochs - epoch.number)))
    loss = sum(epoch.losses.values())
    score = f"  val {score_name} {epoch.val_score:.3f}" if score_name else ""
    stderr.print(f"epoch {epoch.number}/{epochs}  loss {loss:.3f}{score}  {left} left")
