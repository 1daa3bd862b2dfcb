"""What a `coverage` gateway knows of the others, and how it keeps that knowledge true.

Gateways that share a sensor are peers. They exchange one kind of message, which holds the sender's
whole state, so that a lost, repeated or late one does no harm. A question is that same message,
repeated until it is answered or the peer is given up for dead.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from random import Random

from brokerlab.systems.election.algorithms.base import Gateway
from brokerlab.systems.election.algorithms.coverage.options import Options, next_version

_DOUBLINGS = 3


@dataclass(slots=True)
class Peer:
    version: int = 0
    awake: bool = False
    stand_in: bool = False
    """It woke for a takeover, not by election."""
    leaving: int | None = None
    """It means to sleep, and leads this many sensors. Of two that both do, the smaller goes."""
    bid: float | None = None
    heard_at: float = -math.inf
    told: float | None = None
    """The last bid that we sent it."""
    dead: bool = False

    @property
    def serving(self) -> bool:
        return self.awake and not self.dead


@dataclass(slots=True)
class Question:
    since: int
    """Only an answer to this version of our state, or a later one, counts."""
    due: float
    tries: int = 1


class PeeringGateway(Gateway):
    options: Options

    def __init__(self, name: str, random: Random, options: Options) -> None:
        super().__init__(name, random, options)
        self.peers: dict[str, Peer] = {}
        self.questions: dict[str, Question] = {}
        self.stands_in_for: str | None = None
        self.leaving: int | None = None
        self.bid: float | None = None
        self._version = 0

    def review(self) -> None:
        """Act on what has changed."""
        raise NotImplementedError

    def heard_from(self, name: str) -> None:
        """A peer has shown that it is alive."""

    def review_soon(self) -> None:
        self.within(self.options.gather, "review")

    def new_version(self) -> int:
        self._version = next_version(self._version, self.now)
        return self._version

    def tell(self, names: Iterable[str], *, ask: bool = False, answers: int = 0) -> None:
        standing = [self.awake, self.stands_in_for is not None, self.leaving, self.bid]
        version = self.new_version()
        for name in names:
            self.peers[name].told = self.bid
            self.send(name, "peer", version=version, standing=standing, ask=ask, answers=answers)

    def ask(self, names: Iterable[str]) -> None:
        """Tell these peers our state, and see to it that they answer with theirs."""
        names = list(names)
        self.tell(names, ask=True)
        for name in names:
            question = self.questions.setdefault(name, Question(0, 0))
            question.since, question.due = self._version, self.now + self._patience(question)
            self.within(self._patience(question), "ask_again")

    def _patience(self, question: Question) -> float:
        """The wait for an answer. It doubles, so that congestion is not taken for a failure."""
        return self.options.retry * 2.0 ** min(question.tries - 1, _DOUBLINGS)

    def ask_once(self, names: Iterable[str]) -> None:
        """Like `ask`, but leaves alone those that have a question open already."""
        self.ask(name for name in names if name not in self.questions)

    def ask_again(self) -> None:
        for name, question in list(self.questions.items()):
            if question.due <= self.now:
                if question.tries > self.options.checks:
                    self.give_up_on(name)
                    continue
                question.tries += 1
                question.due = self.now + self._patience(question)
                self.tell([name], ask=True)
            self.timers["ask_again"] = min(question.due, self.timers.get("ask_again", math.inf))

    def give_up_on(self, name: str) -> None:
        self.questions.pop(name, None)
        if name in self.peers:
            self.peers[name].dead = True
        self.review_soon()

    def on_peer(
        self,
        name: str,
        version: int,
        standing: tuple[bool, bool, int | None, float | None],
        ask: bool,
        answers: int,
    ) -> None:
        peer = self.peers.setdefault(name, Peer())
        if version > peer.version:
            peer.awake, peer.stand_in, peer.leaving, peer.bid = standing
            peer.version, peer.heard_at, peer.dead = version, self.now, False
            self.heard_from(name)
        if name in self.questions and answers >= self.questions[name].since:
            del self.questions[name]
        if ask:
            self.tell([name], answers=version)
        self.review_soon()
