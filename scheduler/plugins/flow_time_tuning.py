"""The constants of `flow-time`. docs/flow-time.md shows what the main ones buy."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """A bid is a binary logarithm, so a bit doubles it."""

    lookahead: float = 0.6
    """The prices are those at which the arrivals of so many mean run times would find room. 0 for none."""
    most_reserved: float = 0.25
    """A resource is free of charge while more than this share of it is free."""
    margin_bits: float = 2
    """By how much later arrivals must outbid a waiting job for room to be kept from it."""
    horizon: float = 20
    """Work counts for less the further ahead it lies, and little beyond so many mean run times."""
    patience: float = 50
    """Waiting for so many mean run times adds a bit."""
    slowdown_bits: float = 5
    """At full fairness, what a job gains each time that its slowdown doubles."""
    next_chance: float = 3
    """A job's slowdown is reckoned as if it were passed over now, for so many mean run times."""
    tenant_bits: float = 12
    """At full fairness, what a tenant loses for each mean share that it holds beyond the poorest one."""
    probes: bool = True
    """Whether the first task of each group bids for itself."""
    copies: bool = True
    shun_ms: int = 60_000
    """For how long a server on which a task straggled gets no more."""
    young_ms: int = 120_000
    """The tasks there that started within so long are copied too."""
