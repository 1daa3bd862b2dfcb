"""Whether the caller of a direct reply that never came was there to take it.

A reply names its caller by an address. That is the caller's if another reply to it arrived. If
none did, the requests that bore the address lead back to the channels that sent them.
"""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from brokerlab.formats.events import amqp
from brokerlab.scenarios.checkers.fates.account import Fate
from brokerlab.scenarios.checkers.fates.amqp.copies import Copy
from brokerlab.scenarios.checkers.fates.amqp.topology import MS, SLACK_NS
from brokerlab.scenarios.checkers.fates.exposure import Exposure
from brokerlab.scenarios.history import NEVER, History, Ints

_PROMPT_NS = 100 * MS
"""How long a reply and its caller's goodbye can take to cross each other."""
_MOST_CANDIDATES = 200
"""Only so many of the latest callers are weighed for one reply, which keeps the whole linear."""

_Request = tuple[int, int]
"""Its checksum and label."""


@dataclass(eq=False)
class _Caller:
    """One channel's subscription to its replies."""

    came: int
    end: amqp.ConsumerEnd


class Callers:
    def __init__(self, history: History, exposure: Exposure) -> None:
        self._history, self._exposure = history, exposure
        self._candidates: dict[int, list[tuple[int, _Caller]]] = {}

    def fate(self, reply: Copy) -> Fate:
        """LOST, PURGED or UNKNOWN."""
        address, t = reply.route.caller, reply.entered.latest
        if address not in self._candidates:
            self._candidates[address] = self._find(address)
        candidates = self._candidates[address]
        stop = bisect_right(candidates, t, key=lambda each: each[0])
        recent = candidates[max(stop - _MOST_CANDIDATES, 0) : stop]
        fates = {self._fate_with(caller, t) for _, caller in recent} or {Fate.PURGED}
        return fates.pop() if len(fates) == 1 else Fate.UNKNOWN

    def _fate_with(self, caller: _Caller, t: int) -> Fate:
        end = caller.end
        due = max(t, end.denied_until)
        calm_until = self._exposure.calm_until(max(caller.came, end.heard - SLACK_NS))
        if due + SLACK_NS < min(end.wanted_until, max(end.heard, calm_until)):
            return Fate.LOST
        if due + _PROMPT_NS < min(end.wanted_until, end.heard):
            return Fate.UNKNOWN
        if end.was_cut or end.wanted_until <= due + SLACK_NS:
            return Fate.PURGED
        # It waited on through a fault, and nothing shows whether its connection outlived that.
        was_hit = self._exposure.hit(end.host, caller.came, due + SLACK_NS)
        return Fate.PURGED if was_hit else Fate.UNKNOWN

    def _find(self, address: int) -> list[tuple[int, _Caller]]:
        """The callers that a reply to this address may be for, each with the time from when."""
        if owner := self._owners.get(address):
            return [(0, owner)]
        found: dict[_Caller, int] = {}
        for request, times in self._delivered.get(address, {}).items():
            for caller, sent in self._senders(request, times[-1]):
                found[caller] = min(found.get(caller, NEVER), max(sent, times[0]))
        if not found:  # a server can also learn an address out of the tap's sight
            return self._strangers
        return sorted(((t, caller) for caller, t in found.items()), key=lambda each: each[0])

    def _senders(self, request: _Request, until: int) -> list[tuple[_Caller, int]]:
        """Those that had sent it, and when first. Of several, rather those still unanswered."""
        senders = self._sent.get(request, [])
        stop = bisect_right(senders, until + MS, key=lambda each: each[1][0])
        senders = senders[max(stop - _MOST_CANDIDATES, 0) : stop]
        waiting = [
            (caller, times)
            for caller, times in senders
            if caller.end.last_reply < times[bisect_right(times, until + MS) - 1]
        ]
        return [(caller, times[0]) for caller, times in waiting or senders]

    @cached_property
    def _by_channel(self) -> dict[int, list[_Caller]]:
        found = defaultdict[int, list[_Caller]](list)
        uses = self._history.events(amqp.QueueUsed)
        for use in (each for each in uses if each.queue == amqp.DIRECT_REPLY):
            if use.consumers > 0:
                found[use.channel].append(_Caller(use.t, amqp.ConsumerEnd(NEVER)))
            elif use.consumers < 0 and use.channel in found:
                found[use.channel][-1].end = use.end or amqp.ConsumerEnd(use.t)
        return found

    @cached_property
    def _owners(self) -> dict[int, _Caller]:
        everyone = (caller for callers in self._by_channel.values() for caller in callers)
        return {caller.end.address: caller for caller in everyone if caller.end.address}

    @cached_property
    def _strangers(self) -> list[tuple[int, _Caller]]:
        """The callers whose address no reply showed."""
        everyone = (caller for callers in self._by_channel.values() for caller in callers)
        found = [(caller.came, caller) for caller in everyone if not caller.end.address]
        return sorted(found, key=lambda each: each[0])

    @cached_property
    def _sent(self) -> dict[_Request, list[tuple[_Caller, list[int]]]]:
        """Who sent each request and at what times, in the order of the first."""
        found = defaultdict[_Request, dict[_Caller, list[int]]](dict)
        checksums = [checksum for own in self._delivered.values() for checksum, _ in own]
        table = self._history.columns(amqp.RequestSent)
        for t, channel, checksum, label in _rows(table, np.isin(table["checksum"], checksums)):
            callers = self._by_channel.get(channel, [])
            if place := bisect_right(callers, t + MS, key=lambda caller: caller.came):
                found[checksum, label].setdefault(callers[place - 1], []).append(t)
        return {request: list(senders.items()) for request, senders in found.items()}

    @cached_property
    def _delivered(self) -> dict[int, dict[_Request, list[int]]]:
        """For each address of no known caller: the requests that bore it, and when they came."""
        found = defaultdict[int, dict[_Request, list[int]]](dict)
        table = self._history.columns(amqp.RequestDelivered)
        is_owned = np.isin(table["address"], list(self._owners))
        for t, address, checksum, label in _rows(table, ~is_owned):
            found[address].setdefault((checksum, label), []).append(t)
        return found


def _rows(table: dict[str, Ints], chosen: NDArray[np.bool_]) -> list[tuple[int, ...]]:
    return sorted(zip(*(column[chosen].tolist() for column in table.values()), strict=True))
