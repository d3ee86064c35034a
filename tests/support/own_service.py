"""Compiles examples/own-service into the resident program. Tests use the result where there is no p4c."""

from pathlib import Path

from hire.p4src.program import Plugin, compile_program

EXAMPLE = Path(__file__).parents[2] / "examples/own-service"
COMPILED = Path(__file__).parents[1] / "examples/own-service-program"

if __name__ == "__main__":
    compile_program(COMPILED, [Plugin("tickets", 128, "Tickets", EXAMPLE / "tickets/tickets.p4")])
