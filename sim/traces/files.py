"""Opens a trace, plain, gzipped or in a tar archive, as text that is read a block at a time."""

import gzip
import io
import tarfile
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

from hire.common.errors import InputError, InputWarning

BLOCK = 16_000_000
HEAD = 64_000
LONGEST_LINE = 100_000
_GZIP = b"\x1f\x8b"
_NOT_TEXT = {
    (b"PAR1",): "a Parquet file; save it as CSV",
    (b"PK\x03\x04",): "a zip archive or a workbook; unpack it, or save it as CSV",
    (b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"): "a compressed file, but not gzip; unpack it",
    (_GZIP,): "a gzip file inside another archive; unpack it",
    (b"\xff\xfe", b"\xfe\xff"): "UTF-16 text; save it as UTF-8",
}


class Text:
    """The text of one trace file, or of one member of an archive. It can be read once."""

    def __init__(self, name: str, stream: IO[bytes]) -> None:
        self.name = name
        buffered = _buffered(stream)
        opening = buffered.peek()[:512]
        for magic, what in _NOT_TEXT.items():
            if opening.startswith(magic):
                raise self.error(f"this looks like {what}")
        if b"\0" in opening:
            raise self.error("this looks like a binary file, not a trace")
        self._stream = io.TextIOWrapper(buffered, encoding="utf-8-sig", errors="backslashreplace")
        self._lines_read = 0
        self._told: set[str] = set()
        self.head = self._read(HEAD)
        """The first lines, which tell the format."""

    def error(self, cause: str, line: int | None = None) -> InputError:
        return InputError(f"{self.name}:{line}: {cause}" if line else f"{self.name}: {cause}")

    def warn(self, cause: str, line: int | None = None) -> None:
        """Each cause is told once, at its first line."""
        if cause not in self._told:
            self._told.add(cause)
            warnings.warn(str(self.error(cause, line)), InputWarning, stacklevel=1)

    def blocks(self, skip: int = 0) -> Iterator[tuple[int, str]]:
        """Whole lines after the first `skip`, each block with the number of its first line."""
        block, line = "".join(self.head.split("\n", skip)[skip:]) + self._read(BLOCK), skip + 1
        while block:
            yield line, block
            line, block = self._lines_read + 1, self._read(BLOCK)

    def _read(self, size: int) -> str:
        block, rest = self._stream.read(size), self._stream.readline(LONGEST_LINE)
        if len(rest) == LONGEST_LINE:
            raise self.error(f"a line is longer than {LONGEST_LINE:,} characters, so this is not a trace")
        block += rest
        self._lines_read += block.count("\n")
        return block


def _buffered(stream: Any) -> io.BufferedReader:
    return io.BufferedReader(stream, HEAD)


@contextmanager
def open_texts(path: Path) -> Iterator[Iterator[Text]]:
    """A fault in reading, inside the block too, becomes an `InputError`."""
    try:
        with path.open("rb") as file, gzip.open(file) as unzipped:
            yield _texts(str(path), _buffered(unzipped) if file.peek().startswith(_GZIP) else file)
    except (EOFError, zlib.error, gzip.BadGzipFile, tarfile.TarError) as error:
        raise InputError(f"{path}: the archive is damaged or was not downloaded whole ({error})") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None


def _texts(name: str, stream: io.BufferedReader) -> Iterator[Text]:
    if stream.peek()[257:262] != b"ustar":
        yield Text(name, stream)
        return
    with tarfile.open(fileobj=stream, mode="r:") as archive:
        for member in archive:
            hidden = PurePosixPath(member.name).name.startswith(".")
            if member.isfile() and not hidden and (content := archive.extractfile(member)):
                yield Text(f"{name}({member.name})", content)
    while stream.read(BLOCK):  # gzip checks its sum only at the very end
        pass
