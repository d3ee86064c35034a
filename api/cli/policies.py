"""`hire policies`: the policies and their options."""

import inspect
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, get_args, get_origin

import typer
from rich.padding import Padding

from hire.cli import options, tables
from hire.common.types import Json
from hire.scheduler.defaults import DEFAULT_POLICY

if TYPE_CHECKING:
    from hire.scheduler.framework.loading import PolicyOption


def policies(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME|FILE]", help="Default: all that are installed.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """List policies, with what --option can set in each."""
    from hire.scheduler.framework.loading import installed_policies, policy_class, policy_name, policy_options

    listed = []
    for name in names or sorted(installed_policies().names):
        factory = policy_class(name)
        listed.append(
            {
                "name": policy_name(name),
                "default": policy_name(name) == DEFAULT_POLICY,
                "about": inspect.cleandoc(factory.__doc__ or "").partition("\n")[0],
                "options": [_describe(key, option) for key, option in policy_options(factory).items()],
            }
        )
    options.show(as_json, {"policies": listed}, (part for policy in listed for part in _parts(policy)))


def _describe(name: str, option: "PolicyOption") -> Json:
    kind = get_args(option.annotation)[0] if get_origin(option.annotation) is Annotated else option.annotation
    required = option.default is inspect.Parameter.empty
    default = None if required else option.default
    return {
        "name": name,
        "type": inspect.formatannotation(kind),
        "required": required,
        "default": default if isinstance(default, bool | int | str | None) else _finite(default),
        "about": option.description,
    }


def _finite(value: object) -> float | str:
    return value if isinstance(value, float) and math.isfinite(value) else str(value)


def _parts(policy: Json) -> Iterator[object]:
    yield f"{policy['name']}{' (the default)' * policy['default']}: {policy['about']}".removesuffix(": ")
    rows = [
        (o["name"], o["type"], "required" if o["required"] else o["default"], o["about"])
        for o in policy["options"]
    ]
    if rows:
        yield Padding(
            tables.table("Option", "Type", "Default", "Meaning", rows=rows), (0, 0, 0, 2), expand=False
        )
    yield ""
