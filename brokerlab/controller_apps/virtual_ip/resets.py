"""Ending a connection at a host whose peer is gone.

Linux takes a reset only at the very sequence number that it expects, which we do not know. A
segment that carries data outside its window draws an ACK at once (an empty one is rate-limited),
and that ACK, which no rule matches any more, comes to the controller and names the number.

A NAT passes no data outside the window: it drops it, or answers with a reset of its own. It does
pass a SYN-ACK, to which the host also says ACK (RFC 5961), though only twice a second. So data
goes first, and a SYN-ACK follows if that draws a reset or nothing. We go on until the host itself
answers with a reset, which shows that the connection is gone.
"""

import heapq
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random

from brokerlab.controller_apps.openflow.rules import Action, Outbox, Send
from brokerlab.formats.control import Client
from brokerlab.formats.events.controller import ClientReset
from brokerlab.protocols.packets import ACK, RST, SYN, End, Segment

GIVE_UP_S = 60.0
FIRST_RETRY_S = 0.002
"""The switch's cache sends answers to the old broker for a few milliseconds more."""
SYN_AFTER_S = 0.02
RETRY_PER_PENDING_S = 0.001
CONFIRM_AFTER_S = 0.1
BATCH = 32

Key = tuple[str, int, int]
"""A host's address and port, and the port of the virtual IP that it talks to."""


def key_of(segment: Segment) -> Key:
    return segment.source.ip, segment.source.port, segment.target.port


@dataclass
class Stranded:
    """The end of a connection that has lost its other end, and is to be reset."""

    host: End
    virtual: End
    dpid: int
    actions: tuple[Action, ...]
    ttl: int
    broker: str | None
    """The broker that a client has lost. None when the host is the broker."""
    since: float
    due: float = 0.0
    answered: bool = False
    syn_ack: int | None = None
    """The acknowledgement number of our SYN-ACKs, which a reset in answer repeats."""
    data_refused: bool = False
    mirrored: tuple[End, End] | None = None
    """The source and target that the copies of this client's segments had."""


class Resets:
    def __init__(self, rng: Random, out: Outbox) -> None:
        self._rng = rng
        self._out = out
        self._pending: dict[Key, Stranded] = {}
        self._queue: list[tuple[float, int, Key]] = []
        self._order = itertools.count()

    def __contains__(self, key: Key) -> bool:
        return key in self._pending

    @property
    def next_due(self) -> float | None:
        return self._queue[0][0] if self._queue else None

    def awaits_clients_of(self, broker: str) -> bool:
        return any(end.broker == broker and not end.answered for end in self._pending.values())

    def clients(self) -> Iterator[Client]:
        """Those that are not yet known to have been reset."""
        ends = self._pending.values()
        return (Client(*end.host, end.dpid, end.broker) for end in ends if end.broker)

    def begin(self, end: Stranded) -> None:
        key = end.host.ip, end.host.port, end.virtual.port
        self._pending[key] = end
        self._schedule(key, end, end.since)

    def cancel(self, key: Key) -> None:
        self._pending.pop(key, None)

    def _schedule(self, key: Key, end: Stranded, due: float) -> None:
        end.due = due
        heapq.heappush(self._queue, (due, next(self._order), key))

    def elicit_acks(self, now: float) -> None:
        """Send a batch of what is due. The rest waits, so that answers are read in between."""
        sent = 0
        while self._queue and self._queue[0][0] <= now and sent < BATCH:
            due, _, key = heapq.heappop(self._queue)
            end = self._pending.get(key)
            if end is None or end.due != due:
                continue
            if now - end.since > GIVE_UP_S:
                del self._pending[key]
                continue
            for segment in self._questions(end, now):
                self._out.tell(end.dpid, Send(segment.frame(end.ttl), end.actions))
            sent += 1
            backlog_s = RETRY_PER_PENDING_S * (len(self._pending) - 1)
            wait_s = max(FIRST_RETRY_S, (now - end.since) / 4, backlog_s)
            self._schedule(key, end, now + min(wait_s, 1.0))

    def _questions(self, end: Stranded, now: float) -> Iterator[Segment]:
        seq, ack = self._rng.getrandbits(32), self._rng.getrandbits(32)
        # A client that has been sent its reset is only asked whether it got it.
        is_syn_ack_enough = end.data_refused or (end.answered and end.broker)
        if not is_syn_ack_enough:
            yield Segment(end.virtual, end.host, ACK, seq, ack, size=1)
        if is_syn_ack_enough or (end.broker and now - end.since >= SYN_AFTER_S):
            if end.syn_ack is None:
                end.syn_ack = self._rng.getrandbits(32)
            yield Segment(end.virtual, end.host, SYN | ACK, seq, end.syn_ack)

    def heard(self, segment: Segment, now: float) -> Stranded | None:
        """Take note of a segment of no connection. Returns its end, if it is the first answer."""
        key = key_of(segment)
        if (end := self._pending.get(key)) is None:
            return None
        if segment.flags & RST:
            if end.broker is None or segment.seq == end.syn_ack:
                self.cancel(key)
            elif not end.data_refused:
                end.data_refused = True
                self._schedule(key, end, now)
            return None
        if end.answered:
            return None
        end.answered = True
        backlog_s = RETRY_PER_PENDING_S * len(self._pending)
        self._schedule(key, end, now + CONFIRM_AFTER_S + backlog_s)
        if end.broker:
            self._out.emit(ClientReset(end.host.ip, end.host.port))
        return end
