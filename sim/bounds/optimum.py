"""The most composites that can be served in a small case: exactly, under all of the ledger's rules."""

from typing import Any

from hire.common.errors import HireError, InputError
from hire.scheduler.model.exact import limit_switch
from hire.sim.bounds.composites import Problem

LARGEST_CASE = 100_000
"""Composites squared, times switches."""
EFFORT = 5.0
"""In CP-SAT's deterministic seconds."""


def most_composites(problem: Problem) -> int:
    """With each flavor's tasks starting together."""
    # Slow to load, and no run needs it.
    from ortools.sat.python import cp_model

    if len(problem.needs) ** 2 * len(problem.cluster.switch_free) > LARGEST_CASE:
        raise InputError("this case is too large to solve exactly; use the relaxation")
    model = cp_model.CpModel()
    model.maximize(sum(_Schedule(model, problem).served))
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    solver.parameters.linearization_level = 2
    solver.parameters.max_deterministic_time = EFFORT
    if solver.solve(model) != cp_model.OPTIMAL:
        raise HireError("the optimum was not proved in time; use the relaxation")
    return round(solver.objective_value)


class _Schedule:
    """Load rises only when a composite starts, so the switches are checked at those moments."""

    def __init__(self, model: Any, problem: Problem) -> None:
        self._model = model
        self._problem = problem
        needs, supports = problem.needs, problem.cluster.switches.supports
        # [need]
        self.served = [model.new_bool_var("") for _ in needs]
        self._starts = [model.new_int_var(need.arrival, need.arrival + problem.wait_ms, "") for need in needs]
        # [need][switch]: its tasks there
        self._tasks: list[dict[int, Any]] = []
        for need, served in zip(needs, self.served, strict=True):
            switches = supports[need.service].nonzero()[0].tolist()
            groups = [{switch: model.new_bool_var("") for switch in switches} for _ in need.groups]
            for group, count in zip(groups, need.groups, strict=True):
                model.add(sum(group.values()) == count * served)
            self._tasks.append({switch: sum(group[switch] for group in groups) for switch in switches})
        for starter, tasks in enumerate(self._tasks):
            running = {other: self._runs_at_start_of(other, starter) for other in range(len(needs))}
            for switch in tasks:
                self._limit(switch, {other: runs for other, runs in running.items() if runs is not False})

    def _runs_at_start_of(self, other: int, starter: int) -> Any:
        """True, False, or a variable that is true if it does."""
        needs, wait, model = self._problem.needs, self._problem.wait_ms, self._model
        gap, duration = needs[starter].arrival - needs[other].arrival, needs[other].duration
        if other == starter or wait <= gap < duration - wait:
            return True
        if not -wait <= gap < duration + wait:
            return False
        later, over, runs = (model.new_bool_var("") for _ in range(3))
        model.add(self._starts[other] > self._starts[starter]).only_enforce_if(later)
        model.add(self._starts[other] + duration <= self._starts[starter]).only_enforce_if(over)
        model.add_bool_or(later, over, runs)
        return runs

    def _limit(self, switch: int, running: dict[int, Any]) -> None:
        model, cluster, needs = self._model, self._problem.cluster, self._problem.needs
        tasks = {}
        for other, runs in running.items():
            if (there := self._tasks[other].get(switch)) is None:
                continue
            tasks[other] = there if runs is True else model.new_int_var(0, len(needs[other].groups), "")
            if runs is not True:
                model.add(tasks[other] >= there).only_enforce_if(runs)
        there = [(needs[other].service, needs[other].demand, count) for other, count in tasks.items()]
        limit_switch(model, cluster.switches, switch, there)
