"""Does a fish detector see fish that are not there? Each `bench` command is a thin layer over a function here."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fishbench.errors import RunFailed, UsageError
from fishbench_adapters.errors import ModelError
from fishbench_adapters.models import all_models as models
from fishbench_datasets.errors import DataError

if TYPE_CHECKING:
    from fishbench.demo.job import run_demo
    from fishbench.runs.auditor import audit
    from fishbench.runs.runner import run
    from fishbench.scoring.external import score

__all__ = ["DataError", "ModelError", "RunFailed", "UsageError", "audit", "models", "run", "run_demo", "score"]

# Imported on first use, so that `bench --help` starts at once.
_HOMES = {"audit": "runs.auditor", "run": "runs.runner", "run_demo": "demo.job", "score": "scoring.external"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fishbench' has no attribute '{name}'")
    return getattr(import_module(f"fishbench.{_HOMES[name]}"), name)
