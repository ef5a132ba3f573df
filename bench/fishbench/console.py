"""Progress and notices go to standard error, so that standard output holds only the result."""

from collections.abc import Sequence

from rich.console import Console

from fishbench_datasets.types import Problem

_PROBLEMS_SHOWN = 3

stderr = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def report_problems(problems: Sequence[Problem]) -> None:
    for problem in problems[:_PROBLEMS_SHOWN]:
        stderr.print(f"Note: {problem}")
    if len(problems) > _PROBLEMS_SHOWN:
        stderr.print(f"Note: {len(problems) - _PROBLEMS_SHOWN} more; `bench data check` lists them.")
