"""How each policy looks in a figure. Marker and dash tell them apart without colour."""

import re
from collections.abc import Sequence
from itertools import cycle
from typing import Any, NamedTuple

EQUAL_TERMS = " (equal terms)"
TESTBED = " (testbed)"


class LineStyle(NamedTuple):
    """The colour, marker and dash of one curve."""

    colour: str
    marker: str
    dash: Any = "-"
    hollow: bool = False

    def line(self) -> dict[str, Any]:
        return {
            "color": self.colour,
            "marker": self.marker,
            "linestyle": self.dash,
            "markerfacecolor": "white" if self.hollow else self.colour,
        }


# Okabe and Ito's colours, which people with any common colour blindness can tell apart.
_FAMILIES = {
    "hire": LineStyle("#000000", "o"),
    "hire-plus": LineStyle("#D55E00", "*"),
    "flow-time": LineStyle("#882255", "P"),
    "hire-simple": LineStyle("#666666", "o", "--", hollow=True),
    "coco": LineStyle("#CC79A7", "D", "--", hollow=True),
    "k8": LineStyle("#0072B2", "s"),
    "sparrow": LineStyle("#009E73", "^"),
    "yarn": LineStyle("#E69F00", "v"),
    "least-loaded": LineStyle("#999933", "<"),
    "pack": LineStyle("#56B4E9", "X"),
    "sjf": LineStyle("#332288", ">"),
}
_SPARE_COLOURS = ("#44AA99", "#AA4499", "#117733", "#CC6677", "#6699CC")
_SPARE_MARKERS = ("p", "d", "h", "X", "P", "s", "^")
BY_LEVEL = (LineStyle("#56B4E9", "^", ":"), LineStyle("#0072B2", "s", "--"), LineStyle("#000000", "o"))
"""From the lowest value of an axis to the highest."""


def natural_order(text: str) -> list[tuple[str, float]]:
    """A sort key by which fat-tree:8 comes before fat-tree:16."""
    return [(word, float(number or 0)) for word, number in re.findall(r"(\D*)(\d+\.?\d*)?", text)]


def legend_rank(label: str) -> tuple[object, ...]:
    """Sorts the built-in policies as `_FAMILIES` lists them, each before its variants, and then the rest."""
    families = list(_FAMILIES)
    family = label.removesuffix(TESTBED).removesuffix(EQUAL_TERMS).partition(", ")[0].removesuffix("-timeout")
    return families.index(family) if family in families else len(families), natural_order(label), label


def policy_styles(policies: Sequence[str]) -> dict[str, LineStyle]:
    """A built-in policy looks the same in every report. Timeout mode is dashed and hollow."""
    families = dict(_FAMILIES)
    for name in _FAMILIES.keys() - policies:  # one that is only there with options lends them its look
        variant = next((label for label in policies if label.startswith(f"{name}, ")), name)
        families[variant] = _FAMILIES[name]
    spare = map(LineStyle, cycle(_SPARE_COLOURS), cycle(_SPARE_MARKERS), cycle(["-."]))
    styles = {}
    for label in policies:
        policy = label.removesuffix(TESTBED).removesuffix(EQUAL_TERMS)
        family = policy.removesuffix("-timeout")
        if family not in families:
            families[family] = next(spare)
        style = families[family]
        if family != policy:
            style = style._replace(dash="--", hollow=True)
        if label.endswith(TESTBED):
            style = style._replace(hollow=not style.hollow)
        styles[label] = style if policy == label else style._replace(dash=":")
    return styles
