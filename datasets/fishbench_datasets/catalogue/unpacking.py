"""Unpacking plain files, and nothing else, into one folder."""

import hashlib
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import IO

from fishbench_datasets.errors import DataError
from fishbench_datasets.limits import MAX_ARCHIVE_BYTES, MAX_FILES, MAX_FOLDER_DEPTH


def unpack(archive: Path, keep: Mapping[str, str], folder: Path) -> str:
    """Write the files under the `keep` folders to their places in `folder`, and return a hash of them."""
    digests = {}
    total = 0
    try:
        for count, (name, size, stream) in enumerate(_plain_files(archive), 1):
            path = PurePosixPath(name.replace("\\", "/"))
            total += size
            if path.is_absolute() or ".." in path.parts or any(part.endswith(":") for part in path.parts):
                raise DataError(f"{archive.name} holds {name!r}, which would land outside its folder.")
            if total > MAX_ARCHIVE_BYTES or count > MAX_FILES or len(path.parts) > MAX_FOLDER_DEPTH:
                limits = f"{MAX_ARCHIVE_BYTES:,} bytes, {MAX_FILES:,} files or {MAX_FOLDER_DEPTH} levels"
                raise DataError(f"{archive.name} unpacks past the limit of {limits}.")
            if place := _destination(path, keep):
                (folder / place).parent.mkdir(parents=True, exist_ok=True)
                with (folder / place).open("wb+") as written:
                    shutil.copyfileobj(stream, written)
                    written.seek(0)
                    digests[place] = hashlib.file_digest(written, "sha256").hexdigest()
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise DataError(f"{archive.name} is not a whole archive ({str(error).splitlines()[0]}).") from error
    if not digests:
        raise DataError(f"{archive.name} has none of the expected folders: {', '.join(keep)}.")
    return hashlib.sha256("".join(f"{place} {digests[place]}\n" for place in sorted(digests)).encode()).hexdigest()


def _plain_files(archive: Path) -> Iterator[tuple[str, int, IO[bytes]]]:
    """Links and devices are passed over. Both libraries stop reading a member at its stated size."""
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            for entry in zipped.infolist():
                if not entry.is_dir():
                    with zipped.open(entry) as stream:
                        yield entry.filename, entry.file_size, stream
    else:
        with tarfile.open(archive, "r|*") as tarred:
            for member in tarred:
                if member.isfile() and (content := tarred.extractfile(member)):
                    yield member.name, member.size, content


def _destination(path: PurePosixPath, keep: Mapping[str, str]) -> str | None:
    for source, target in keep.items():
        wanted = PurePosixPath(source).parts
        if len(path.parts) > len(wanted) and all(
            part in ("*", own) for part, own in zip(wanted, path.parts, strict=False)
        ):
            return PurePosixPath(target, *path.parts[len(wanted) :]).as_posix()
    return None
