from dataclasses import dataclass

from postroad import command
from tests.isolation.differential.programs import Program


@command("differential.run", key="key", id="number")
@dataclass
class Run:
    number: int
    key: int
    program: Program

    @classmethod
    def of(cls, program):
        return cls(program.number, program.key, program)
