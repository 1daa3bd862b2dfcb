"""Draws a program from a seed: its exchanges, queues, bindings and habits. Starts nothing."""

import random
from dataclasses import dataclass, field
from typing import Any, NamedTuple

VHOSTS = ("/", "other")
SHORT_MS, LONG_MS = 40, 3_600_000
KEYS = ("a", "b", "a.b", "a.b.c", "b.c", "c.a.b", "")
_PATTERNS = (*KEYS, "#", "*", "a.*", "a.#", "#.b", "*.b.*", "#.b.#", "*.#")
HEADERS: dict[str, tuple[object, ...]] = {
    "size": (1, 2, 2**40),
    "kind": ("x", "y"),
    "x-urgent": (True, False),
}
DEFINITIONS = {
    "vhosts": [{"name": vhost} for vhost in VHOSTS],
    "policies": [
        {"vhost": vhost, "name": name, "pattern": rf"\.{name}$", "definition": definition}
        for vhost in VHOSTS
        for name, definition in {
            "aging": {"message-ttl": SHORT_MS},
            "cap": {"max-length": 4},
        }.items()
    ],
}
"""A queue's name ends in its kind, so these policies apply to two of the kinds."""

_KINDS = {
    "plain": 6,
    "ttl": 2,
    "long-ttl": 1,
    "limit": 2,
    "bytes": 1,
    "refusing": 1,
    "retry": 2,
    "slow-retry": 1,
    "aging": 1,
    "cap": 1,
    "exclusive": 1,
    "auto-delete": 1,
    "quorum": 0.3,
}
"""How often each is drawn."""
_RACING_KINDS = ("ttl", "retry", "aging", "quorum")
"""These move messages in their own time, while the program goes on."""


class Queue(NamedTuple):
    name: str
    kind: str
    arguments: dict[str, Any]

    @property
    def is_temporary(self) -> bool:
        return self.kind in ("exclusive", "auto-delete")

    @property
    def has_limit(self) -> bool:
        return self.kind in ("limit", "bytes", "refusing", "cap")


class Exchange(NamedTuple):
    name: str
    type: str
    arguments: dict[str, Any]


class Binding(NamedTuple):
    source: str
    destination: str
    to_queue: bool
    key: str
    arguments: dict[str, Any]


@dataclass
class Design:
    name: str
    """The start of every name that it declares."""
    vhost: str
    assurance: str
    """`confirms`, `transactions` or `none`."""
    has_equal_bodies: bool
    has_ids: bool
    is_durable: bool
    has_races: bool
    """Whether it races with timers and with itself, so that the wire may not show its truth."""
    exchanges: list[Exchange] = field(default_factory=list)
    queues: list[Queue] = field(default_factory=list)
    """Those that messages are dead-lettered to come after those that they come from."""
    bindings: list[Binding] = field(default_factory=list)


def draw(number: int, chance: random.Random, *, is_durable: bool, has_races: bool) -> Design:
    has_equal_bodies = chance.random() < 0.25
    design = Design(
        name=f"p{number}",
        vhost=chance.choice(VHOSTS),
        assurance=chance.choices(["confirms", "transactions", "none"], [8, 1, 1])[0],
        has_equal_bodies=has_equal_bodies,
        has_ids=not has_equal_bodies and chance.random() < 0.5,
        is_durable=is_durable,
        has_races=has_races,
    )
    for place in range(chance.randint(1, 3)):
        kind, arguments = chance.choice(["direct", "fanout", "topic", "headers"]), {}
        if design.exchanges and chance.random() < 0.4:
            arguments["alternate-exchange"] = chance.choice(design.exchanges).name
        design.exchanges.append(Exchange(f"{design.name}.x{place}", kind, arguments))
    for _ in range(chance.randint(0, 2)):
        source, destination = chance.choices(design.exchanges, k=2)
        design.bindings.append(_binding(chance, source, destination.name, to_queue=False))
    allowed = [kind for kind in _KINDS if has_races or kind not in _RACING_KINDS]
    weights = [_KINDS[kind] for kind in allowed]
    kinds = ["plain", *chance.choices(allowed, weights, k=chance.randint(1, 3))]
    for place, kind in enumerate(kinds):
        # A publish that one queue refuses is not confirmed, which must show in what it holds.
        if kind == "refusing" and (has_equal_bodies or design.assurance != "confirms"):
            kind = "limit"
        queues = _queues(chance, f"{design.name}.q{place}", kind)
        design.queues += queues
        for source in chance.choices(design.exchanges, k=chance.randint(1, 3)):
            design.bindings.append(_binding(chance, source, queues[0].name, to_queue=True))
    return design


def _binding(chance: random.Random, source: Exchange, name: str, *, to_queue: bool) -> Binding:
    key, arguments = chance.choice(_PATTERNS if source.type == "topic" else KEYS), {}
    if source.type == "headers":
        arguments = draw_headers(chance)
        if match := chance.choice([None, "all", "any", "all-with-x", "any-with-x"]):
            arguments["x-match"] = match
    return Binding(source.name, name, to_queue, key, arguments)


def draw_headers(chance: random.Random) -> dict[str, Any]:
    names = chance.sample(sorted(HEADERS), chance.randint(0, 2))
    return {name: chance.choice(HEADERS[name]) for name in names}


def _queues(chance: random.Random, stem: str, kind: str) -> list[Queue]:
    """A queue of this kind, and the queue that it dead-letters to, if any."""
    name = f"{stem}.{kind}"
    if kind.endswith("retry"):
        wait = {"x-message-ttl": SHORT_MS if kind == "retry" else LONG_MS} | _dead_letters(name)
        waiting = Queue(f"{stem}.waiting", "waiting", wait)
        return [Queue(name, kind, _dead_letters(waiting.name)), waiting]
    arguments: dict[str, dict[str, Any]] = {
        "ttl": {"x-message-ttl": SHORT_MS},
        "long-ttl": {"x-message-ttl": LONG_MS},
        "limit": {"x-max-length": chance.randint(1, 6)},
        "bytes": {"x-max-length-bytes": chance.randint(20, 90)},
        "refusing": {"x-max-length": chance.randint(2, 8), "x-overflow": "reject-publish"},
        "quorum": {"x-queue-type": "quorum", "x-delivery-limit": 1},
    }
    own = arguments.get(kind, {})
    if chance.random() < 0.5:
        return [Queue(name, kind, own)]
    dead = Queue(f"{stem}.dead", "dead", {})
    return [Queue(name, kind, own | _dead_letters(dead.name)), dead]


def _dead_letters(queue: str) -> dict[str, Any]:
    return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}
