import errno
import shlex
import sys
from importlib import import_module
from typing import Any

from fishbench_adapters.errors import ModelError
from fishbench_datasets.errors import DataError


class UsageError(ValueError):
    """A request that cannot be carried out. The message is one line: the cause and what to do."""


class RunFailed(RuntimeError):
    """A run that started and could not finish. `row` is its leaderboard row, which has no scores."""

    def __init__(self, message: str, row: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.row = row


BAD_INPUT = (UsageError, DataError, ModelError, OSError)


def explain(error: Exception) -> str:
    return explain_os_error(error) if isinstance(error, OSError) else str(error)


def require_extra(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise UsageError(
            f"This needs {error.name}, which is not installed. In fishbench's folder, run: "
            f"{shlex.quote(sys.executable)} -m pip install '.[{extra}]'"
        ) from error


def explain_os_error(error: OSError) -> str:
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    remedy = "Free some disk space." if is_full else "Check the path and its permissions."
    return f"{error.filename}: {error.strerror}. {remedy}" if error.filename else f"{error}. {remedy}"
