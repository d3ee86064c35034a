"""The scenario `training`: the example of that name, with its gradients summed in a switch and in a ring."""

import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import yaml

from hire.bench.links import describe_links
from hire.cluster import LiveCluster
from hire.common.errors import HireError
from hire.common.types import Json
from hire.demo.context import DemoContext
from hire.demo.examples import FOLDER

TOPOLOGY = "leaf-spine:1,1,8"
BANDWIDTH = "2Mbit"
WORKERS = 8
STEPS = 40
TOLERANCE = 0.01
"""The most by which a step's loss may differ from that with exact sums, as a share of the latter."""
FLAVORS = {"sharp": "summed in a switch", "ring": "summed in a ring of the workers"}
BAR = 40
"""Characters of the longest bar."""
_STEP_LINE = re.compile(r"^step (\d+): loss (\S+), (\S+)% right, (\S+) s$", re.MULTILINE)


class Step(NamedTuple):
    """A line that rank 0 prints."""

    number: int
    loss: float
    percent_right: float
    seconds: float
    """Since all workers were there."""


class Training(NamedTuple):
    """One job of examples/training."""

    workers: int = WORKERS
    steps: int = STEPS
    seed: int = 0

    @property
    def command(self) -> list[str]:
        script = FOLDER / "training/train.py"
        return [sys.executable, str(script), f"--steps={self.steps}", f"--seed={self.seed}"]

    def request(self, flavor: str) -> Json:
        """The example's own, with only one of its flavors."""
        request: Json = yaml.safe_load((FOLDER / "training/training.yaml").read_bytes())
        workers, gradients = (request["composites"][name] for name in ("workers", "gradients"))
        workers["implementations"]["server"] |= {"containers": self.workers, "command": self.command}
        kept = "server" if flavor == "ring" else flavor
        gradients["implementations"] = {kept: gradients["implementations"][kept]}
        return request | {"name": flavor}

    def exactly(self) -> list[Step]:
        """In one process, with sums in double precision."""
        return _steps(subprocess.check_output([*self.command, f"--exact={self.workers}"], text=True))

    def run(
        self, cluster: LiveCluster, flavor: str, show: Callable[[Step], None] | None = None
    ) -> list[Step]:
        """As containers. `show` hears of each step as it ends."""
        status = cluster.submit(self.request(flavor), wait=60)
        if status["state"] in ("pending", "rejected"):
            raise HireError(f"{flavor} is {status['state']}: {status['reason']}")
        printed, curve = "", list[Step]()
        for entry in cluster.logs(flavor, follow=True):
            printed += entry["text"] if entry["rank"] == 0 else ""
            lines, _, printed = printed.rpartition("\n")
            for step in _steps(lines):
                curve.append(step)
                if show:
                    show(step)
        if (status := cluster.wait(flavor))["state"] != "succeeded":
            last = "".join(entry["text"] for entry in cluster.logs(flavor)).strip().rpartition("\n")[2]
            raise HireError(f"{flavor} {status['state']}: {status['reason']}: {last}")
        return curve


def _steps(text: str) -> list[Step]:
    return [Step(int(number), *map(float, figures)) for number, *figures in _STEP_LINE.findall(text)]


def deviation(curve: list[Step], exact: list[Step]) -> float:
    """max over steps of |loss / exact loss - 1|"""
    return max(abs(step.loss / other.loss - 1) for step, other in zip(curve, exact, strict=True))


def training(demo: DemoContext, steps: int, chart: Path) -> None:
    job = Training(min(WORKERS, len(demo.topology.servers)), steps, demo.seed)
    conditions = f"{job.workers} workers, each on a host, with {describe_links(demo.topology)}"
    demo.say(f"A neural network learns to read noisy digits: {conditions}")
    exact, curves = job.exactly(), {}

    def show(step: Step) -> None:
        if step.number % max(steps // 10, 1) == 0 or step.number == steps:
            bar = _bar(step.loss / max(each.loss for each in exact))
            demo.say(f"step {step.number:>4} {step.seconds:6.1f} s   loss {step.loss:.4f} {bar}")

    for flavor, how in FLAVORS.items():
        demo.scene(f"Gradients {how}")
        curves[flavor] = job.run(demo.cluster, flavor, show)
        demo.collect_rounds()
        worst = deviation(curves[flavor], exact)
        detail = f"every loss is within {worst:.4%}; it ends {curves[flavor][-1].percent_right:g}% right"
        service = "server" if flavor == "ring" else flavor
        demo.check(f"{flavor} learns as exact sums do", service, worst <= TOLERANCE, detail)
    demo.check_clean()

    seconds = {flavor: curve[-1].seconds for flavor, curve in curves.items()}
    speedup = seconds["ring"] / seconds["sharp"]
    verdict = f"With the switch's help, training ran {speedup:.2f} times as fast as with a ring"
    demo.scene(verdict)
    for flavor, taken in seconds.items():
        demo.say(f"{flavor:<5} {taken:6.1f} s {_bar(taken / max(seconds.values()))}")
    demo.results["training"] = {
        "speedup": round(speedup, 4),
        "exact": {"loss": [step.loss for step in exact]},
        **{
            flavor: {"loss": [step.loss for step in curve], "seconds": [step.seconds for step in curve]}
            for flavor, curve in curves.items()
        },
    }

    from hire.demo.loss_chart import draw_losses

    about = demo.cluster.testbed.ask("about")
    conditions += f"; switch {about['switch']}, net {about['net']}"
    draw_losses(demo.results["training"], verdict, conditions, chart)
    demo.say(f"Wrote {chart}")


def _bar(share: float) -> str:
    return "#" * round(BAR * min(1, share))
