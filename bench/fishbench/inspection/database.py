"""A MongoDB for FiftyOne, with no set-up."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from fishbench.errors import UsageError

LOOPBACK = "127.0.0.1"
_START_SECONDS = 60


@contextmanager
def database() -> Iterator[str]:
    """The address of the user's server, or of a temporary one from FiftyOne's own mongod or the PATH's."""
    if uri := os.environ.get("FIFTYONE_DATABASE_URI"):
        _require_answer(uri)
        yield uri
        return
    package = find_spec("fiftyone")
    bundled = [str(Path(place, "db", "bin")) for place in (package and package.submodule_search_locations) or ()]
    program = shutil.which("mongod", path=os.pathsep.join([*bundled, os.environ.get("PATH", "")]))
    if not program:
        raise UsageError(
            "FiftyOne needs MongoDB, and there is no mongod on the PATH. Run: conda install -c conda-forge mongodb. "
            "Or set FIFTYONE_DATABASE_URI to a server that you have."
        )
    with tempfile.TemporaryDirectory(prefix="fishbench-mongodb-") as folder:
        port = free_port()
        command = [program, "--dbpath", folder, "--bind_ip", LOOPBACK, "--port", str(port), "--nounixsocket"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stdin=subprocess.DEVNULL) as server:
            try:
                _wait_for(server, port)
                yield f"mongodb://{LOOPBACK}:{port}"
            finally:
                server.terminate()


def free_port(preferred: int = 0) -> int:
    try:
        with socket.create_server((LOOPBACK, preferred)) as probe:
            return probe.getsockname()[1]
    except OSError:
        if not preferred:
            raise
        return free_port()


def _wait_for(server: subprocess.Popen[bytes], port: int) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex((LOOPBACK, port)) == 0:
                return
        time.sleep(0.1)
    raise UsageError("mongod did not start. Run it alone to see why, or set FIFTYONE_DATABASE_URI.")


def _require_answer(uri: str) -> None:
    import pymongo

    try:
        with pymongo.MongoClient[dict[str, object]](uri, serverSelectionTimeoutMS=5000) as client:
            client.admin.command("ping")
    except (pymongo.errors.PyMongoError, ValueError) as error:  # not quoted, as the address may hold a password
        raise UsageError("No MongoDB answers at FIFTYONE_DATABASE_URI. Start it, or unset the variable.") from error
