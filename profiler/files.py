"""Writing a profile and its plot to the files that the user named."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hire.common.errors import InputError
from hire.common.files import hand_over
from hire.common.output import document_text, replacing
from hire.common.types import Json
from hire.scheduler.profiles.profile import Profile, load_profile

PICTURES = (".png", ".pdf", ".svg")


def check_outputs(out: Path | None, plot: Path | None, history: Path | None) -> None:
    """Refuses files that could not be written, before the runs, which may take long."""
    if plot and plot.suffix.lower() not in PICTURES:
        raise InputError(f"--plot: the name should end in one of {', '.join(PICTURES)}")
    paths = [os.path.realpath(path) for path in (out, plot, history) if path]
    if len(set(paths)) < len(paths):
        raise InputError("--out, --plot and --history should be different files, or one would be lost")
    for flag, path in (("--out", out), ("--plot", plot)):
        if path and not path.is_char_device():
            folder = next(folder for folder in path.absolute().parents if os.access(folder, os.F_OK))
            if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
                raise InputError(f"{flag}: {path} is not a file that can be written")


def check_nothing_is_lost(out: Path | None, start: Profile, kept: str) -> None:
    """Refuses to overwrite a profile's section `kept`, which this command does not measure."""
    earlier = None
    with suppress(InputError):
        earlier = out and out.is_file() and getattr(load_profile(out), kept)
    if earlier and not getattr(start, kept):
        raise InputError(f"--out: the {kept} in {out} would be lost; add --from {out}, or remove the file")


def as_data(profile: Profile) -> Json:
    data = profile.model_dump(mode="json", by_alias=True, exclude_defaults=True)
    return {"version": profile.version} | data


def save(profile: Profile, out: Path | None, plot: Path | None) -> None:
    if out:
        with _writing(out) as draft:
            draft.write_text(document_text(as_data(profile), out), "utf-8")
    if plot:
        from hire.profiler.plots import write_plot  # Matplotlib is slow to load.

        with _writing(plot) as draft:
            write_plot(profile, draft)


@contextmanager
def _writing(path: Path) -> Iterator[Path]:
    """Like `replacing`. Under sudo, the file belongs to whoever called it."""
    with replacing(path) as draft:
        yield draft
        if draft.is_file():
            hand_over(draft)
