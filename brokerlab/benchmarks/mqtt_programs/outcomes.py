"""What a lab of generated programs reports: the truth of each, beside what the lab found."""

import msgspec


class Outcome(msgspec.Struct):
    seed: int
    lost: int = 0
    missed: int = 0
    found_lost: int = 0
    found_missed: int = 0
    found_unknown: int = 0


class Trial(msgspec.Struct):
    outcomes: list[Outcome]
    messages: int
    unexpected: int
    fates: dict[str, int]
