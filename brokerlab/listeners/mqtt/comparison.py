"""Comparing the local broker's listing with one peer's, while clients change both.

Two listings are never of the same moment, so a difference is only a suspicion. It is confirmed
when both brokers have been read anew and it still stands, beyond what clients did meanwhile.
"""

from collections import Counter
from dataclasses import dataclass

from brokerlab.listeners.mqtt.activity import Changes
from brokerlab.listeners.mqtt.listing import SHARED, Difference, Listing, differences
from brokerlab.listeners.mqtt.operations import Diverge, Settle
from brokerlab.listeners.mqtt.planner import Planner
from brokerlab.listeners.mqtt.sessions import Session

FRESH_LISTINGS = 2
"""The peer's first listing after a suspicion may have been begun before it."""
_LACKS = {
    "session": "it lacks the session of {}",
    "subscriptions": "it lacks a subscription of {}",
    "messages": "it lacks messages for {}",
    "retained": "it lacks retained messages",
}
_KEEPS = {
    "session": "it keeps a session that {} no longer has",
    "subscriptions": "it keeps a subscription that {} no longer has",
    "retained": "it retains messages that were replaced or deleted",
}


@dataclass
class _Suspicion:
    differences: dict[Difference, int]
    changes: Changes
    since: float
    peer_listings: int = 0


class Comparison:
    def __init__(self, planner: Planner, peer_address: int) -> None:
        self._planner, self._peer_address = planner, peer_address
        self._suspicion: _Suspicion | None = None
        self.last_number = 0
        """That of the peer's latest listing."""

    def add(self, peer: Listing, own: Listing, own_begun_at: float) -> None:
        """Take the peer's next listing, and plan what a confirmed difference calls for."""
        if suspicion := self._suspicion:
            suspicion.peer_listings += 1
            if suspicion.peer_listings < FRESH_LISTINGS or own_begun_at <= suspicion.since:
                return
        self.stop()
        found = differences(own, peer)
        if suspicion:
            confirmed = self._confirmed(found, suspicion)
            self._act(confirmed, is_sole=suspicion.changes.brokers <= {self._peer_address})
            found = {each: count for each, count in found.items() if each not in confirmed}
        if found:
            changes = self._planner.record_changes()
            self._suspicion = _Suspicion(found, changes, self._planner.tick())

    def stop(self) -> None:
        if self._suspicion:
            self._planner.activity.stop(self._suspicion.changes)
        self._suspicion = None

    def _confirmed(
        self, found: dict[Difference, int], suspicion: _Suspicion
    ) -> Counter[Difference]:
        changes, confirmed = suspicion.changes, Counter[Difference]()
        copies: dict[bytes, int] = {}
        for difference in found.keys() & suspicion.differences.keys():
            what, _, client, key = difference
            if what == "retained":
                confirmed[difference] = int(key not in changes.retained)
                continue
            if client not in copies:
                sessions = self._sessions(client)
                is_changed = changes.clients & {client, *(s.login.client for s in sessions)}
                filter_count = sum(len(each.subscriptions) for each in sessions)
                copies[client] = 0 if is_changed else max(filter_count, 1)
            if copies[client]:  # one publish may match every filter
                confirmed[difference] = found[difference] - changes.total(key) * copies[client]
        return +confirmed

    def _sessions(self, client: bytes) -> list[Session]:
        sessions = self._planner.state.sessions
        if client == SHARED:
            return [each for each in sessions.values() if each.groups and each.expiry_s]
        return [sessions[client]] if client in sessions else []

    def _act(self, confirmed: Counter[Difference], is_sole: bool) -> None:
        """Unless the peer alone had clients, what only this broker has may be the last copy."""
        surplus: dict[bytes, Counter[int]] = {}
        for (what, is_lacking, client, key), count in confirmed.items():
            name = "a shared group" if client == SHARED else f"client {client.decode()!r}"
            if is_lacking:
                if is_sole or client != SHARED:  # each broker serves a group by itself
                    self._planner.pending.append(Diverge(_LACKS[what].format(name)))
                    return
            elif not is_sole:
                continue
            elif what == "messages":
                surplus.setdefault(client, Counter())[key] = count
            elif not any(each.is_foreign for each in self._sessions(client)):
                self._planner.pending.append(Diverge(_KEEPS[what].format(name)))
                return
        for client, keys in surplus.items():
            for session in self._sessions(client):
                self._drop(session, keys)

    def _drop(self, session: Session, surplus: Counter[int]) -> None:
        """Settle the session's share of the surplus, and take that off it."""
        keys = [key for key in surplus if surplus[key] and key in session.owed]
        for key in keys:
            owed_count = len(session.owed[key])
            dropped = min(surplus[key], owed_count)
            session.keep_newest(key, owed_count - dropped)
            surplus[key] -= dropped
            for _ in range(dropped):
                self._planner.activity.settled(key)
        if keys:
            self._planner.pending.append(Settle(session.login, keys))
