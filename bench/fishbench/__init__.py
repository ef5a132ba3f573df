"""Does a fish detector see fish that are not there? Each `bench` command is a thin layer over a function here."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fishbench.errors import RunFailed, UsageError
from fishbench_adapters.errors import ModelError
from fishbench_adapters.models import all_models as models
from fishbench_datasets.errors import DataError

if TYPE_CHECKING:
    from fishbench.classifier.predicting import ImageClassifier, classify
    from fishbench.classifier.runner import train_classifier
    from fishbench.data.catalogue import get_data, list_data
    from fishbench.data.check import check_data
    from fishbench.demo.job import run_demo
    from fishbench.deploy.exporting import export
    from fishbench.deploy.predicting import predict
    from fishbench.inspection.session import inspect
    from fishbench.reporting.page import report
    from fishbench.runs.auditor import audit
    from fishbench.runs.leaderboard import leaderboard
    from fishbench.runs.runner import run
    from fishbench.runs.scorer import score
    from fishbench.sweeps.sweeper import sweep

__all__ = [
    "DataError",
    "ImageClassifier",
    "ModelError",
    "RunFailed",
    "UsageError",
    "audit",
    "check_data",
    "classify",
    "export",
    "get_data",
    "inspect",
    "leaderboard",
    "list_data",
    "models",
    "predict",
    "report",
    "run",
    "run_demo",
    "score",
    "sweep",
    "train_classifier",
]

# Imported on first use, so that `bench --help` starts at once.
_HOMES = {
    "ImageClassifier": "classifier.predicting",
    "classify": "classifier.predicting",
    "train_classifier": "classifier.runner",
    "export": "deploy.exporting",
    "predict": "deploy.predicting",
    "inspect": "inspection.session",
    "leaderboard": "runs.leaderboard",
    "report": "reporting.page",
    "check_data": "data.check",
    "get_data": "data.catalogue",
    "list_data": "data.catalogue",
    "audit": "runs.auditor",
    "run": "runs.runner",
    "run_demo": "demo.job",
    "score": "runs.scorer",
    "sweep": "sweeps.sweeper",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fishbench' has no attribute '{name}'")
    return getattr(import_module(f"fishbench.{_HOMES[name]}"), name)
