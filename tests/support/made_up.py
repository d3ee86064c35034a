"""Results with chosen figures, for the report's tests."""

from hire.sim.config import SimConfig
from hire.sim.results.store import SCHEMAS, scratch_tables


def write_result(folder, summary=(), rows=(), **config):
    """`rows` maps a table to its rows, each giving only some columns. The warm-up ends at 100 ms."""
    config = SimConfig(**{"policy": "hire"} | config)
    out = folder / f"{config.policy.replace('/', '')}-{config.switches}-{config.mu}-{config.seed}"
    run = {"hire_version": "1", "config": config.model_dump(mode="json"), "measured_from_ms": 100}
    with scratch_tables(out) as tables:
        for table, records in dict(rows).items():
            for record in records:
                tables.add(table, tuple(map(record.get, SCHEMAS[table])))
        tables.publish(out, run, {"synthetic": not config.trace, "tasks": 5, **dict(summary)})
    return out
