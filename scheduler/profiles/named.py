"""The `profile` of a request's composite: a built-in name, a file, or the profile itself.

Whoever holds the request reads the file and puts its content in its place. So a controller never opens a path
that a tenant names, and the journal keeps the profile that the request was placed by.
"""

from collections.abc import Mapping
from os.path import expanduser
from pathlib import Path
from typing import Any

from hire.common.documents import PlacedError, fold, validate
from hire.common.errors import InputError, unknown
from hire.scheduler.profiles.profile import Profile, builtin_profiles, load_profile


def checked(profile: Profile) -> Profile:
    if not profile.interferes:
        raise InputError(
            f"the profile {profile.name} has only limits; learn its slowdown with `hire profile --pressure`"
        )
    return profile


def parse_profile(given: object) -> Profile:
    if isinstance(given, Mapping):
        return checked(validate(Profile, given))
    if _is_path(given):
        raise InputError("a file cannot be named here; give the profile's content in its place")
    known = builtin_profiles()
    if (name := str(fold(given))) not in known:
        raise InputError(unknown("profile", given, known))
    return known[name]


def with_profiles_read(request: Any, folder: Path) -> Any:
    """The request, with each profile that is a path from `folder` replaced. Other faults are left in it."""

    def read(composite: str, given: object) -> object:
        if not _is_path(given):
            return given
        try:
            profile = load_profile(folder / expanduser(str(given)))  # noqa: PTH111 (pathlib's may raise)
        except InputError as error:
            raise PlacedError(("composites", composite, "profile"), str(error)) from None
        return profile.model_dump(mode="json", by_alias=True, exclude={"surface"}, exclude_none=True)

    def entry(name: str, keys: object) -> object:
        if not isinstance(keys, Mapping):
            return keys
        return {key: read(name, value) if fold(key) == "profile" else value for key, value in keys.items()}

    if not isinstance(request, Mapping):
        return request
    return {
        key: {name: entry(name, keys) for name, keys in value.items()}
        if fold(key) == "composites" and isinstance(value, Mapping)
        else value
        for key, value in request.items()
    }


def _is_path(given: object) -> bool:
    return isinstance(given, Path) or (isinstance(given, str) and ("." in given or "/" in given))
