"""How fast links are: what a file or the flags say, and the bandwidths that oversubscription implies."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Self

import numpy as np

from hire.common.documents import PlacedError, Section, validate
from hire.common.errors import InputError
from hire.common.types import Floats
from hire.common.units import Bandwidth, Delay, Ratio

if TYPE_CHECKING:
    from hire.topologies.graph import Topology


class LinkSpeed(Section):
    """What is stated about a link. It holds for each direction."""

    bandwidth: Bandwidth | None = None
    """Bits a second."""
    delay: Delay | None = None
    """Nanoseconds, one way."""

    def as_document(self) -> dict[str, object]:
        stated = {"bandwidth": (self.bandwidth, "bit"), "delay": (self.delay, "ns")}
        return {key: f"{amount}{unit}" for key, (amount, unit) in stated.items() if amount is not None}


class Shaping(LinkSpeed):
    """The defaults for all links of a topology. With none, links are as fast as the machine."""

    host_links: LinkSpeed = LinkSpeed()
    oversubscription: Ratio | None = None
    """The bandwidth of a rack's links to its servers over that of its uplinks."""

    @classmethod
    def from_flags(
        cls,
        bandwidth: str | None = None,
        oversubscription: str | float | None = None,
        delay: str | None = None,
    ) -> Self:
        try:
            return validate(
                cls, {"bandwidth": bandwidth, "oversubscription": oversubscription, "delay": delay}
            )
        except PlacedError as error:
            raise InputError(str(error)) from None

    def overridden_by(self, flags: "Shaping") -> Self:
        """A flag replaces the default for all links and the one for hosts' links."""
        given = {key: value for key, value in flags if value is not None and key != "host_links"}
        hosts = self.host_links.model_copy(update=dict.fromkeys(given.keys() & LinkSpeed.model_fields))
        return self.model_copy(update=given | {"host_links": hosts})

    def as_document(self) -> dict[str, object]:
        more = {"host-links": self.host_links.as_document(), "oversubscription": self.oversubscription}
        return super().as_document() | {key: value for key, value in more.items() if value}


OwnSpeeds = Mapping[frozenset[str], LinkSpeed]
"""What single links state for themselves, by the names of their two ends."""


def stated(topology: "Topology", key: str) -> Floats:
    """[link]: each link's own `bandwidth` or `delay`, or NaN."""
    amounts = np.full(len(topology.links) + len(topology.host_links), np.nan)
    for ends, speed in topology.own_speeds.items():
        if (amount := getattr(speed, key)) is not None:
            amounts[topology.link_numbers[ends]] = amount
    return amounts


def defaults(topology: "Topology", key: str, otherwise: float) -> Floats:
    """[link]: the `bandwidth` or `delay` of a link that states none."""
    general, hosts = getattr(topology.shaping, key), getattr(topology.shaping.host_links, key)
    general = otherwise if general is None else general
    return np.repeat(
        np.array([general, general if hosts is None else hosts], dtype=np.float64),
        [len(topology.links), len(topology.host_links)],
    )


def uplinks(topology: "Topology") -> list[list[int]]:
    """For each switch, its links to a higher tier and, if it has servers, those within its own tier."""
    tiers, racks = topology.tiers.tolist(), set(topology.host_links[:, 1].tolist())
    found: list[list[int]] = [[] for _ in tiers]
    for link, ends in enumerate(topology.links):
        for near, far in (ends, ends[::-1]):
            if tiers[far] < tiers[near] or (tiers[far] == tiers[near] and near in racks):
                found[near].append(link)
    return found


def oversubscribed(topology: "Topology", bandwidths: Floats, own: Floats, ratio: float) -> Floats:
    """[link]: `bandwidths`, with each uplink that has none of its `own` set by the ratio.

    uplink = (links to servers / ratio + links from lower tiers) / number of uplinks, from the racks upwards.
    So only racks are oversubscribed. A link between two racks gets the smaller of their two figures.
    """
    tiers, trunks = topology.tiers, len(topology.links)
    offered = np.bincount(topology.host_links[:, 1], bandwidths[trunks:], len(tiers)) / ratio
    settled = own.copy()
    for switch, links in reversed(list(enumerate(uplinks(topology)))):
        for link in links:
            if offered[switch] and np.isnan(own[link]):
                settled[link] = np.fmin(settled[link], offered[switch] / len(links))
            if tiers[upper := min(topology.links[link])] < tiers[switch]:
                offered[upper] += np.nan_to_num(settled[link], posinf=np.inf)
    return np.where(np.isnan(settled), bandwidths, settled)
