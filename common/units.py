"""Quantities as people write them (`6MB`, `40%`, `90s`), and as the integers that we compute with."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator

from hire.common.errors import InputError

CORE = 1000
"""CPU is counted in thousandths of a core."""
GPU = 1000
"""GPUs are counted in thousandths too, so that tasks can share one."""
PERCENT = 100
"""Recirculation is counted in hundredths of a per cent of a switch's bandwidth."""

# Leaves room to sum a quantity over many machines, and to take per cents of it, in 64 bits.
_LARGEST = 10**14
_NUMBER_AND_UNIT = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,2})?)\s*([a-zµμ%/]*)")
_DECIMAL = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_BYTES = {f"{prefix}b": scale for prefix, scale in _DECIMAL.items()} | {
    f"{prefix}ib": 1024**power for power, prefix in enumerate("kmgt", 1)
}
_MILLISECONDS = {"ms": 1, "": 1000, "s": 1000, "m": 60_000, "min": 60_000, "h": 3_600_000, "d": 86_400_000}
_QUERIES = _DECIMAL | {f"{prefix}qps": scale for prefix, scale in _DECIMAL.items()} | {"bqps": 10**9}
_BITS = {
    prefix + unit: scale for prefix, scale in _DECIMAL.items() for unit in ("bit", "bit/s", "bps", "b/s")
}
_NANOSECONDS = {"ns": 1, "us": 10**3, "µs": 10**3, "μs": 10**3, "ms": 10**6, "s": 10**9}


def _quantity(value: object, units: Mapping[str, int], example: str) -> Decimal:
    match = _NUMBER_AND_UNIT.fullmatch(str(value).strip().lower())
    if match and Decimal(match[1]) < 0:
        raise InputError(f"{value!r} is negative")
    if match and not match[2] and Decimal(match[1]) == 0:
        return Decimal(0)
    if not match or match[2] not in units:
        raise InputError(f"{value!r} is not {example}")
    amount = Decimal(match[1]) * units[match[2]]
    if amount > _LARGEST:
        raise InputError(f"{value!r} is too large")
    return amount


def _rounded_up(amount: Decimal) -> int:
    return int(amount.to_integral_value("ROUND_CEILING"))


def parse_size(value: object) -> int:
    """Bytes. A bare number is refused, since `mem: 4` hardly means four bytes."""
    return _rounded_up(_quantity(value, _BYTES, "a size with a unit, such as 512kB, 6MB or 4GiB"))


def parse_cores(value: object) -> int:
    """Thousandths of a core."""
    units = {"": CORE, "core": CORE, "cores": CORE, "m": 1}
    return _rounded_up(_quantity(value, units, "a number of cores, such as 2 or 0.5"))


def parse_gpus(value: object) -> int:
    """Thousandths of a GPU."""
    return _rounded_up(_quantity(value, {"": GPU, "m": 1}, "a number of GPUs, such as 2 or 0.5"))


def parse_amount(value: object) -> int:
    """A count, or bytes: of a resource that an operator named."""
    amount = _quantity(value, {"": 1} | _BYTES, "a whole number or a size, such as 2 or 500GB")
    if amount % 1:
        raise InputError(f"{value!r} is not a whole number")
    return int(amount)


def parse_percent(value: object, summed: bool = False) -> int:
    """Hundredths of a per cent. Only one that is `summed` over machines may be above 100%."""
    share = _quantity(value, {"": PERCENT, "%": PERCENT}, "a share, such as 10%")
    if 0 < share < PERCENT and "%" not in str(value):
        raise InputError(f"{value} could be a fraction or a per cent; write {float(share):g}% or {value}%")
    if share > 100 * PERCENT and not summed:
        raise InputError(f"{value!r} is more than 100%")
    return _rounded_up(share)


def parse_duration(value: object) -> int:
    """Milliseconds. A bare number is in seconds."""
    return _rounded_up(_quantity(value, _MILLISECONDS, "a time, such as 90s, 10m or 2h"))


def parse_rate(value: object) -> int:
    """Queries a second."""
    return _rounded_up(_quantity(value, _QUERIES, "a rate, such as 200kQPS or 50MQPS"))


def parse_bandwidth(value: object) -> int:
    """Bits a second."""
    if re.search(r"B(ps|/s)", str(value), re.IGNORECASE) and "B" in str(value):
        raise InputError(f"{value!r} could be bytes or bits; give bits, such as 40Mbit")
    if bits := _rounded_up(_quantity(value, _BITS, "a bandwidth with a unit, such as 5Mbit or 100Gbit")):
        return bits
    raise InputError("should be more than 0; leave it out for a link with no limit")


def parse_delay(value: object) -> int:
    """Nanoseconds."""
    return _rounded_up(_quantity(value, _NANOSECONDS, "a delay with a unit, such as 50us or 2ms"))


def parse_ratio(value: object) -> float:
    """From `4`, `4:1` or `3:2`."""
    example = "a ratio above 0, such as 4 or 3:2"
    try:
        above, below, *more = (_quantity(side, {"": 1}, example) for side in f"{value}:1".split(":"))
        if above and below and len(more) <= 1:
            return float(above / below)
    except InputError:
        pass
    raise InputError(f"{value!r} is not {example}")


def parse_count(value: object) -> int:
    count = _quantity(value, {"": 1}, "a whole number")
    if count % 1:
        raise InputError(f"{value!r} is not a whole number")
    return int(count)


def significant(number: float, digits: int = 3) -> float:
    """The number, rounded to that many significant digits."""
    return float(f"{number:.{digits}g}")


def counted(count: float, noun: str) -> str:
    """Such as "1 switch" or "2 switches"."""
    return f"{count:,.12g} {noun}{'' if count == 1 else 'es' if noun.endswith('ch') else 's'}"


def format_size(size: int) -> str:
    for unit, scale in (("PB", 10**15), ("TB", 10**12), ("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if size >= scale:
            return f"{size / scale:.4g}{unit}"
    return f"{size}B"


def format_bandwidth(bits_a_second: float) -> str:
    rounded = significant(bits_a_second)
    for unit, scale in (("Tbit", 10**12), ("Gbit", 10**9), ("Mbit", 10**6), ("kbit", 10**3)):
        if rounded >= scale:
            return f"{rounded / scale:g}{unit}"
    return f"{rounded:.0f}bit"


Size = Annotated[int, BeforeValidator(parse_size)]
Cores = Annotated[int, BeforeValidator(parse_cores)]
Gpus = Annotated[int, BeforeValidator(parse_gpus)]
Amount = Annotated[int, BeforeValidator(parse_amount)]
Percent = Annotated[int, BeforeValidator(parse_percent)]
Duration = Annotated[int, BeforeValidator(parse_duration)]
Rate = Annotated[int, BeforeValidator(parse_rate)]
Bandwidth = Annotated[int, BeforeValidator(parse_bandwidth)]
Delay = Annotated[int, BeforeValidator(parse_delay)]
Ratio = Annotated[float, BeforeValidator(parse_ratio)]
Count = Annotated[int, BeforeValidator(parse_count)]
