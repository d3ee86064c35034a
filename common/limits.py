"""The four resources that can be limited, and limits as people write them."""

import re
from collections.abc import Mapping
from typing import Literal, get_args

from hire.common.documents import choice
from hire.common.errors import InputError
from hire.common.units import CORE, format_size, parse_cores, parse_size, significant

Limited = Literal["cpu", "memory", "disk", "network"]
LIMITED: tuple[Limited, ...] = get_args(Limited)
RATES: tuple[Limited, ...] = ("cpu", "disk", "network")
LEAST: Mapping[Limited, float] = {"cpu": 0.05, "memory": 1e6, "disk": 1e4, "network": 1e4}
"""The tightest limits that the kernel applies faithfully."""

Limits = Mapping[Limited, float]
"""Cores, bytes, or bytes a second. A resource that is left out has no limit."""


def parse_limit(resource: Limited, text: str) -> float:
    amount: float
    if resource == "cpu":
        amount = parse_cores(text) / CORE
    elif resource == "memory":
        amount = parse_size(text)
    else:
        amount = _parse_bandwidth(text.strip())
    if amount < LEAST[resource]:
        raise InputError(f"{text!r} is below the least {resource} limit, {show(resource, LEAST[resource])}")
    return amount


def _parse_bandwidth(text: str) -> float:
    bits = re.fullmatch(r"(.*?)(?:(?i:bit(?:/s)?)|bps|b/s)", text)
    try:
        return parse_size(f"{bits[1]}B") / 8 if bits else parse_size(re.sub(r"(?i)(/s|ps)$", "", text))
    except InputError:
        raise InputError(f"{text!r} is not a rate with a unit, such as 20MB/s or 100Mbit") from None


def parse_levels(text: str) -> dict[Limited, list[float]]:
    """`cpu=0.5,1,disk` gives two levels of the CPU, and the disk with none."""
    levels: dict[Limited, list[float]] = {}
    for part in text.split(","):
        name, equals, value = part.partition("=")
        if equals or not levels or name.strip()[:1].isalpha():
            resource = choice("resource", name, LIMITED)
            if resource in levels:
                raise InputError(f"{resource} is given twice")
            levels[resource] = [parse_limit(resource, value)] if equals else []
        else:
            levels[resource].append(parse_limit(resource, part))
    return levels


def parse_limits(text: str) -> Limits:
    levels = parse_levels(text)
    if any(len(amounts) != 1 for amounts in levels.values()):
        raise InputError(f"{text!r} should give each resource one limit, as in cpu=0.5,memory=200MB")
    return {resource: amounts[0] for resource, amounts in levels.items()}


def show(resource: Limited, amount: float) -> str:
    if resource == "cpu":
        return f"{significant(amount):g} {'core' if significant(amount) == 1 else 'cores'}"
    return format_size(int(significant(amount))) + ("" if resource == "memory" else "/s")


def show_limits(limits: Limits) -> str:
    return ", ".join(f"{name} {show(name, amount)}" for name, amount in limits.items()) or "no limit"
