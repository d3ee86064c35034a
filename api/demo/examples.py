"""The examples that are installed with HIRE, and the commands that run each from its own folder."""

from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).parents[1] / "examples"


class Example(NamedTuple):
    about: str
    sources: list[str]
    """Files and folders under FOLDER."""
    commands: list[str]

    def files(self) -> dict[Path, Path]:
        """Each installed file, by its path in a copy."""
        found = {}
        for source in (FOLDER / name for name in self.sources):
            if source.is_file():
                found[Path(source.name)] = source
            for file in sorted(source.rglob("*")):
                if file.is_file() and "__pycache__" not in file.parts:
                    found[file.relative_to(source)] = file
        return found


EXAMPLES = {
    "training": Example(
        "A NumPy model whose eight workers sum gradients in a switch",
        ["training"],
        ["hire run training.yaml --topology leaf-spine:1,1,8 --bandwidth 2Mbit"],
    ),
    "pytorch": Example(
        "DistributedDataParallel, with a hook that sums in a switch",
        ["pytorch"],
        ["pip install torch", "hire run pytorch.yaml --topology single"],
    ),
    "shop": Example(
        "A request for a cache and locks, and a program that uses both",
        ["requests/shop.yaml", "visit.py"],
        ["hire up --detach", "hire submit shop.yaml", "hire exec h1 -- python visit.py", "hire down"],
    ),
    "plan": Example("Placing requests from Python, with no switch involved", ["plan.py"], ["python plan.py"]),
    "own-policy": Example(
        "Three scheduling policies, each in one file",
        ["own-policy"],
        ["hire sim --duration 5m --policy smallest_first.py"],
    ),
    "own-service": Example(
        "A service of your own: its P4, driver, client and server",
        ["own-service"],
        [
            "pip install .",
            "hire build --out program",
            "hire up --detach --compstore compstore.yaml --program program",
            "hire submit queue.yaml",
            "hire down",
        ],
    ),
    "testing": Example("Integration tests of a P4 program, with pytest", ["testing"], ["pytest"]),
    "network": Example("A P4 router on four switches, and its tests", ["network"], ["pytest"]),
    "mininet": Example("HIRE on a Mininet script's own network, as root", ["mininet"], ["python network.py"]),
    "attach": Example(
        "A description of switches that you have started yourself",
        ["attach"],
        ["hire up --attach network.yaml"],
    ),
}
