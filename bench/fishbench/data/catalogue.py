"""`bench data list` and `bench data get`."""

from pathlib import Path
from typing import Any

from fishbench.console import stderr
from fishbench.errors import UsageError
from fishbench_datasets.catalogue.fetching import fetch
from fishbench_datasets.catalogue.manifest import manifests
from fishbench_datasets.places import data_folder


def list_data() -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "state": "here" if (data_folder() / name).exists() else "download" if each.archives else "by hand",
            "about": each.about,
            "size": each.size,
            "licence": each.licence,
            "credit": each.credit,
            "source": [archive.urls[0] for archive in each.archives] or [each.by_hand],
            "folder": str(data_folder() / name),
        }
        for name, each in manifests().items()
    ]


def get_data(name: str) -> Path:
    """Download a named dataset unless it is there, and return its folder."""
    if not (manifest := manifests().get(name.lower())):
        raise UsageError(f"The catalogue has no '{name}'. Choose from: {', '.join(manifests())}.")
    folder = fetch(manifest)
    stderr.print(f"Credit: {manifest.credit}. Licence: {manifest.licence}.")
    return folder
