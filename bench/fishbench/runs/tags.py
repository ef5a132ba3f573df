"""Tags on images, kept in a plain file beside the results and keyed by image content."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from fishbench.errors import UsageError
from fishbench.runs.settings import Place
from fishbench_datasets.places import replacing

REAL_FISH = "real-fish"
HARD_NEGATIVE = "hard-negative"


@dataclass(frozen=True)
class Tags:
    by_digest: Mapping[str, list[str]]

    def marked(self, tag: str) -> frozenset[str]:
        return frozenset(digest for digest, tags in self.by_digest.items() if tag in map(_plain, tags))


def tags_file(results: Place) -> Path:
    return Path(results).expanduser() / "tags.json"


def read_tags(results: Place) -> Tags:
    file = tags_file(results)
    if not file.exists():
        return Tags({})
    try:
        stored = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file}: not valid JSON ({error}). Mend it, or restore it.") from error
    if not isinstance(stored, dict) or not all(
        isinstance(tags, list) and all(isinstance(tag, str) for tag in tags) for tags in stored.values()
    ):
        raise UsageError(f'{file}: each entry must be an image\'s SHA-256 with a list, such as ["{REAL_FISH}"].')
    return Tags({digest.strip().lower(): tags for digest, tags in stored.items()})


def change_tags(results: Place, added: Mapping[str, Collection[str]], removed: Mapping[str, Collection[str]]) -> None:
    """Changes, not whole lists, so that two people who tag at once lose nothing."""
    file = tags_file(results)
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(file.with_name(".tags.lock")):
        stored = read_tags(results).by_digest
        merged = {
            digest: sorted({*stored.get(digest, ()), *added.get(digest, ())} - set(removed.get(digest, ())))
            for digest in sorted({*stored, *added})
        }
        with replacing(file) as draft:
            draft.write_text(json.dumps({digest: tags for digest, tags in merged.items() if tags}, indent=1) + "\n")


def _plain(tag: str) -> str:
    return "-".join(tag.casefold().replace("_", " ").split())
