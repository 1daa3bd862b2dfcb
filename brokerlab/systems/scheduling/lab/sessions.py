"""Messages that arrive once and in order, over a cluster that may lose or repeat them.

Each pair of agents numbers its messages and sends again what is not acknowledged. The same frames
are the heartbeats. There is no I/O here.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct

from brokerlab.systems.scheduling.logic.messages import ToPeer

_MESSAGES_PER_FRAME = 200


class Frame(Struct, array_like=True):
    sender: str
    incarnation: int
    addressee: int
    """The incarnation that the rest is meant for, or 0 if the sender knows of none."""
    received: int
    """How many of the addressee's messages the sender has had."""
    first: int
    messages: list[ToPeer]
    wants_answer: bool
    wants_repeat: bool


class Arrival(NamedTuple):
    is_back: bool
    """Whether the sender is a watched worker that was silent, or has been restarted."""
    messages: list[ToPeer]


@dataclass
class _Peer:
    incarnation: int = 0
    received: int = 0
    acknowledged: int = 0
    unacknowledged: list[ToPeer] = field(default_factory=list)
    sent: int = 0
    sent_by_last_beat: int = 0
    is_owed_frame: bool = False
    wants_answer: bool = False
    wants_repeat: bool = False
    is_watched: bool = False
    is_silent: bool = False
    heard_at: float = 0.0


class Sessions:
    def __init__(self, name: str, incarnation: int, timeout_s: float) -> None:
        self._name, self._incarnation, self._timeout_s = name, incarnation, timeout_s
        self._peers: defaultdict[str, _Peer] = defaultdict(_Peer)

    @property
    def knows_all(self) -> bool:
        return all(peer.incarnation for peer in self._peers.values())

    def send(self, to: str, message: ToPeer) -> None:
        peer = self._peers[to]
        peer.unacknowledged.append(message)
        peer.wants_answer |= not peer.incarnation

    def watch(self, name: str, now: float) -> None:
        peer = self._peers[name]
        if not peer.is_watched:
            peer.is_watched, peer.wants_answer, peer.heard_at = True, True, now

    def greet(self, name: str) -> None:
        self._peers[name].wants_answer = True

    def on_reconnected(self) -> None:
        """Whatever was on its way, in either direction, may be lost."""
        for peer in self._peers.values():
            peer.sent = peer.acknowledged
            peer.wants_answer = peer.wants_repeat = True

    def excuse_silence(self, now: float) -> None:
        """This agent has not been listening."""
        for peer in self._peers.values():
            peer.heard_at = now

    def beat(self, now: float) -> list[str]:
        """Call this several times a timeout. Returns the workers that have just fallen silent."""
        fallen = []
        for name, peer in self._peers.items():
            if peer.acknowledged < peer.sent_by_last_beat and not peer.is_silent:
                peer.sent = peer.acknowledged
            peer.sent_by_last_beat = peer.sent
            peer.wants_answer |= peer.is_watched or bool(peer.unacknowledged)
            if peer.is_watched and not peer.is_silent and now > peer.heard_at + self._timeout_s:
                peer.is_silent = True
                fallen.append(name)
        return fallen

    def receive(self, frame: Frame, now: float) -> Arrival:
        peer = self._peers[frame.sender]
        if frame.incarnation < peer.incarnation:
            return Arrival(False, [])
        is_restarted = 0 < peer.incarnation < frame.incarnation
        is_back = peer.is_watched and (is_restarted or peer.is_silent)
        if is_restarted:
            peer = self._peers[frame.sender] = _Peer(is_watched=peer.is_watched)
        peer.incarnation, peer.heard_at, peer.is_silent = frame.incarnation, now, False
        peer.is_owed_frame |= frame.wants_answer or frame.addressee != self._incarnation
        if frame.addressee != self._incarnation:
            return Arrival(is_back, [])
        if frame.received > peer.acknowledged:
            del peer.unacknowledged[: frame.received - peer.acknowledged]
            peer.acknowledged = frame.received
        peer.sent = peer.acknowledged if frame.wants_repeat else max(peer.sent, peer.acknowledged)
        fresh = (
            frame.messages[peer.received - frame.first :] if frame.first <= peer.received else []
        )
        peer.received += len(fresh)
        return Arrival(is_back, fresh)

    def frames(self) -> Iterator[tuple[str, Frame]]:
        """What is to be published now, and to whom."""
        for name, peer in self._peers.items():
            while True:
                offset = peer.sent - peer.acknowledged
                count = _MESSAGES_PER_FRAME if peer.incarnation else 0
                batch = peer.unacknowledged[offset : offset + count]
                if not (batch or peer.is_owed_frame or peer.wants_answer):
                    break
                ends = self._name, self._incarnation, peer.incarnation
                wishes = peer.wants_answer, peer.wants_repeat
                yield name, Frame(*ends, peer.received, peer.sent, batch, *wishes)
                peer.sent += len(batch)
                peer.is_owed_frame = peer.wants_answer = peer.wants_repeat = False
