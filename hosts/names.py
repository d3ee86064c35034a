"""Finds the classes that a binding names, as `module:Class` or by a short name of version 0.1."""

import pkgutil
from typing import Any

from hire.hosts.binding import Binding

_SHORT_NAMES = {
    "store": "cache.server:CacheStore",
    "replica": "replication.server:Replica",
    "reducer": "aggregation.server:Reducer",
    "worker": "balancing.server:Worker",
    "aggregator": "aggregation.client:Aggregator",
    "balancer": "balancing.client:Balancer",
    "key-value": "keyvalue.client:KeyValue",
    # That one name stood for several clients, told apart by the binding's implementation or program.
    "key-value/store": "cache.client:CacheClient",
    "key-value/distcache": "cache.client:DistCacheClient",
    "key-value/incbricks": "cache.client:IncBricksClient",
    "key-value/netchain": "chain.client:ChainClient",
    "key-value/hovercraft": "replication.client:HovercRaftClient",
}


def named_class(name: str, *variants: str | None) -> Any:
    for key in [*(f"{name}/{variant}" for variant in variants), name]:
        if key in _SHORT_NAMES:
            return pkgutil.resolve_name(f"hire.services.{_SHORT_NAMES[key]}")
    return pkgutil.resolve_name(name)


def client_class(binding: Binding) -> Any:
    return named_class(binding.client, binding.implementation, binding.program)
