"""`bench inspect`: the FiftyOne App, in a process of its own.

FiftyOne reads its settings and connects to its database once, on import, so it cannot share a user's process.
"""

import json
import signal
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from fishbench.errors import RunFailed, UsageError, require_extra
from fishbench.runs.records import find_run
from fishbench.runs.rescoring import has_detections
from fishbench.runs.rows import is_classifier
from fishbench.runs.settings import Place, Places, Settings, as_list, checked_number
from fishbench.runs.tags import read_tags, tags_file


def inspect(
    runs: Places, *, port: int | None = None, browser: bool = True, results: Place = Settings.results
) -> dict[str, Any]:
    """Serve the runs on loopback until interrupted. Tags are saved as they are set, and rescore the runs."""
    found = [find_run(typed, results) for typed in as_list(runs)]
    if len({(folder.results, is_classifier(record)) for folder, record in found}) != 1:
        raise UsageError("Give runs of one results folder, and either detectors or classifiers.")
    for folder, record in found:
        if not is_classifier(record) and not has_detections(folder, record):
            raise UsageError(f"{folder.path.name} has lost its detections. The same `bench run` makes them again.")
    if not find_spec("fiftyone"):
        require_extra("fiftyone", "inspect")
    home = found[0][0].results
    request = {
        "results": str(home),
        "runs": list(dict.fromkeys(str(folder.path) for folder, _ in found)),
        "browser": browser,
    }
    command = [sys.executable, "-m", "fishbench.inspection.viewer"]
    command.append(json.dumps(request | {"port": port and checked_number("port", port)}))
    # It stops when its input closes, which also happens if this process is killed. Ctrl-C reaches only this one.
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as viewer:
        assert viewer.stdout
        # SIGINT too, as a process that a script starts in the background ignores it.
        previous = {each: signal.signal(each, signal.default_int_handler) for each in (signal.SIGINT, signal.SIGTERM)}
        with suppress(KeyboardInterrupt):
            viewer.wait()
        for each, handler in previous.items():
            signal.signal(each, handler)
        complaint = viewer.communicate()[0].strip()
    if viewer.returncode:
        raise UsageError(complaint) if complaint else RunFailed("The FiftyOne App stopped unexpectedly.")
    return {"tags": str(tags_file(home)), "tagged": len(read_tags(home).by_digest)}
