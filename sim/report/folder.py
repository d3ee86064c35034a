"""A folder with a page and its figures, in which a command replaces its own files and no others.

The page's last line lists the files with their digests, so it cannot be parted from them or go stale.
"""

import hashlib
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from hire.common.errors import HireWarning, InputError

_MANIFEST = b"<!-- hire files, version 1:"
_ENTRY = re.compile(rb" ([\w.\-]+)=(\w+)")

Unlisted = Callable[[Path, str], Iterable[str]]
"""From the folder and the text of a page that has no manifest: the files that were written with it."""


@contextmanager
def replacing_folder(out: Path, page: str, unlisted: Unlisted) -> Iterator[Path]:
    """A scratch directory whose files, `page` among them, take the place of ours in `out` at the end."""
    try:
        _refuse_to_lose([out / page], _our_files(out / page, unlisted))  # before the long work, too
        out.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".hire-partial-", dir=out) as name:
            yield (scratch := Path(name))
            new = {file.name: _digest(file.read_bytes()) for file in sorted(scratch.iterdir())}
            ours = _our_files(out / page, unlisted)
            same = {name: True for name, digest in new.items() if _holds(out / name, digest)}
            _refuse_to_lose([out / name for name in new], ours | same)
            with (scratch / page).open("ab") as file:
                file.write(_MANIFEST + "".join(f" {n}={d}" for n, d in new.items()).encode() + b" -->\n")
            for stale in sorted(ours.keys() - new.keys()):
                if ours[stale]:
                    (out / stale).unlink()
                else:
                    message = f"{out / stale} is kept, since it was changed; it is not part of the new page"
                    warnings.warn(message, HireWarning, stacklevel=1)
            for each in sorted(new, key=page.__eq__):
                (scratch / each).replace(out / each)
    except OSError as error:
        raise InputError(f"{out}: cannot write there: {error.strerror or error}") from None


def _our_files(page: Path, unlisted: Unlisted) -> dict[str, bool]:
    """The files that were written with the page and are still there, and whether each is unchanged."""
    if not page.is_file():
        return {}
    body, listed, manifest = page.read_bytes().partition(_MANIFEST)
    if not listed:
        return dict.fromkeys(unlisted(page.parent, body.decode(errors="replace")), True)
    digests = {name.decode(): digest.decode() for name, digest in _ENTRY.findall(manifest)}
    files = (file for file in page.parent.iterdir() if file.name in digests)
    return {file.name: _holds(file, digests[file.name]) for file in files} | {
        page.name: _digest(body) == digests.get(page.name) and manifest.rstrip().endswith(b" -->")
    }


def _refuse_to_lose(targets: Iterable[Path], ours: dict[str, bool]) -> None:
    for target in targets:
        if (target.exists() or target.is_symlink()) and not ours.get(target.name):
            cause = "was changed since HIRE wrote it" if target.name in ours else "is not HIRE's"
            raise InputError(f"{target} {cause}, and would be lost; move it, or choose another --out")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _holds(file: Path, digest: str) -> bool:
    return file.is_file() and _digest(file.read_bytes()) == digest
