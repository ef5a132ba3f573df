import errno
from typing import Any


class UsageError(ValueError):
    """A request that cannot be carried out. The message is one line: the cause and what to do."""


class RunFailed(RuntimeError):
    """A run that started and could not finish. `row` is its leaderboard row, which has no scores."""

    def __init__(self, message: str, row: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.row = row


def explain_os_error(error: OSError) -> str:
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    remedy = "Free some disk space." if is_full else "Check the path and its permissions."
    return f"{error.filename}: {error.strerror}. {remedy}" if error.filename else f"{error}. {remedy}"
