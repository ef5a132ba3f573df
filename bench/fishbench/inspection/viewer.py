"""The process behind `bench inspect`. Its standard output holds only a complaint about its input, if there is one."""

import json
import os
import sys
import threading
import uuid
import webbrowser
from collections.abc import Mapping
from typing import Any

from fishbench.console import stderr
from fishbench.errors import BAD_INPUT, UsageError, explain
from fishbench.inspection.database import LOOPBACK, database, free_port
from fishbench.runs.leaderboard import write_leaderboard
from fishbench.runs.records import find_run
from fishbench.runs.settings import Place
from fishbench.runs.tags import HARD_NEGATIVE, REAL_FISH, change_tags, read_tags

_USUAL_PORT = 5151
_SECONDS_BETWEEN_SAVES = 1.0


def serve(runs: list[str], results: Place, port: int | None, browser: bool) -> None:
    stopped = threading.Event()
    threading.Thread(target=lambda: (os.read(0, 1), stopped.set()), daemon=True).start()  # type: ignore[func-returns-value]
    if port and free_port(port) != port:
        raise UsageError(f"Port {port} is in use. Give another --port, or leave it out.")
    found = [find_run(run, results) for run in runs]
    name = f"fishbench-{uuid.uuid4().hex[:8]}"
    with database() as uri:
        # A database of our own on the server, so that the user's datasets are never seen or tidied away.
        os.environ.update(FIFTYONE_DATABASE_URI=uri, FIFTYONE_DATABASE_NAME=name, FIFTYONE_DO_NOT_TRACK="true")
        os.environ.update(FIFTYONE_SHOW_PROGRESS_BARS="false", FIFTYONE_LOGGING_LEVEL="ERROR")
        import fiftyone

        from fishbench.inspection.views import fill

        dataset = fiftyone.Dataset("fishbench")
        try:
            first_view = fill(dataset, found, read_tags(results))
            saved = _tags_in(dataset)
            app = fiftyone.launch_app(first_view, port=port or free_port(_USUAL_PORT), address=LOOPBACK, remote=True)
            address = f"http://{LOOPBACK}:{app.server_port}"
            stderr.print(f"FiftyOne is at {address}\nTag images {REAL_FISH} or {HARD_NEGATIVE}. Ctrl-C stops it.")
            if browser:
                webbrowser.open(address)
            while not stopped.wait(_SECONDS_BETWEEN_SAVES):
                saved = _save_changes(saved, _tags_in(dataset), results)
            _save_changes(saved, _tags_in(dataset), results)
            fiftyone.close_app()
        finally:
            fiftyone.core.odm.get_db_client().drop_database(name)
            fiftyone.core.odm.database._disconnect()  # or its exit handler would wait for a server that has gone


def _tags_in(dataset: Any) -> dict[str, set[str]]:
    """An image's own tags, and our two where they are on one of its boxes, as the patches view sets them."""
    from fiftyone import ViewField

    digests, lists = dataset.match(ViewField("tags").length() > 0).values(["sha256", "tags"])
    tags = {digest: set(each) for digest, each in zip(digests, lists, strict=True)}
    for tag in (REAL_FISH, HARD_NEGATIVE):
        for digest in dataset.match_labels(tags=tag).values("sha256"):
            tags.setdefault(digest, set()).add(tag)
    return tags


def _save_changes(before: Mapping[str, set[str]], now: dict[str, set[str]], results: Place) -> dict[str, set[str]]:
    if now != before:
        added = {digest: tags - before.get(digest, set()) for digest, tags in now.items()}
        removed = {digest: tags - now.get(digest, set()) for digest, tags in before.items()}
        change_tags(results, added, removed)
        write_leaderboard(results)
        stderr.print(f"Saved the tags of {len(now)} images, and rescored.")
    return now


if __name__ == "__main__":
    # The App's server would otherwise inherit the pipe that the complaint goes to, and could fill it.
    complaints = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    try:
        serve(**json.loads(sys.argv[1]))
    except BAD_INPUT as error:
        print(explain(error), file=complaints, flush=True)
        sys.exit(2)
