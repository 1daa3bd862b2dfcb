"""The regular reading of the local broker, and its comparison with the peers' readings."""

import asyncio
import time

import msgspec

from brokerlab.listeners.mqtt import listing
from brokerlab.listeners.mqtt.activity import Changes
from brokerlab.listeners.mqtt.applier import Applier
from brokerlab.listeners.mqtt.comparison import Comparison
from brokerlab.listeners.mqtt.encoding import VERSION, Version, decode, encode
from brokerlab.listeners.mqtt.inventory import BrokerReader, Inventory
from brokerlab.listeners.mqtt.listing import Listing
from brokerlab.listeners.mqtt.operations import Diverge
from brokerlab.listeners.mqtt.planner import Planner
from brokerlab.listeners.mqtt.reconcile import Survey, reconcile, survey
from brokerlab.listeners.mqtt.sessions import Session
from brokerlab.listeners.replica import Diverged

INTERVAL_S = 0.5
INTERVAL_WITHOUT_DATABASE_S = 2.0
"""Longer, since every absent client's session is then logged in to."""
UNASKED_S = 1.0
"""How much later it reads if no peer has asked for a summary."""
REST_FACTOR = 8
"""The pause after a reading, in multiples of the processor time that it took."""
LONG_BACKLOG = 1000
WAIT_S = 0.2
"""How long a summary waits for a new reading, before it repeats the last."""


class _Summary(msgspec.Struct):
    version: Version
    broker: int
    number: int
    """That of the listing. 0 while there is none."""
    listing: bytes


class Auditor:
    def __init__(self, planner: Planner, applier: Applier, reader: BrokerReader) -> None:
        self._planner, self._applier, self._reader = planner, applier, reader
        self._comparisons: dict[int, Comparison] = {}
        self._task: asyncio.Task[None] | None = None
        self._due = time.monotonic()
        self._listing: Listing | None = None
        self._begun_at = 0.0
        self._summary = _Summary(VERSION, planner.address, 0, b"")

    def upkeep(self, now: float) -> None:
        """Read the broker even while no peer asks, since that keeps the ledger true."""
        self._start_if_due(now - UNASKED_S)

    def _start_if_due(self, now: float) -> None:
        """Raises what ended the last reading."""
        if (task := self._task) and task.done():
            self._task = None
            task.result()
        if not self._task and now >= self._due:
            self._task = asyncio.create_task(self._audit())

    async def summarize(self) -> bytes:
        self._start_if_due(time.monotonic())
        if self._task:
            await asyncio.wait([self._task], timeout=WAIT_S)
        await self._applier.logins.check_broker()  # peers take a summary for a sign of life
        return encode(self._summary)

    async def _audit(self) -> None:
        planner, started, spent_s = self._planner, time.monotonic(), time.process_time()
        changes, begun_at = planner.record_changes(), planner.tick()
        try:
            inventory = await self._reader.read(self._applier.in_turn)
            surveys = await self._survey_long_backlogs(inventory, changes)
        finally:
            planner.activity.stop(changes)
        reconcile(planner.ledger, inventory, changes, with_qos_0=False, surveys=surveys)
        planner.elision.knows_all_sessions = inventory.has_database
        made = listing.list_sessions(planner.ledger, inventory, changes)
        made.retained = await asyncio.to_thread(listing.list_retained, inventory.retained)
        self._listing, self._begun_at = made, begun_at
        planner.retained_order.last_read = made.retained
        self._summary = _Summary(VERSION, planner.address, time.time_ns(), encode(made))
        interval_s = INTERVAL_S if inventory.has_database else INTERVAL_WITHOUT_DATABASE_S
        self._due = started + max(interval_s, REST_FACTOR * (time.process_time() - spent_s))

    async def _survey_long_backlogs(
        self, inventory: Inventory, changes: Changes
    ) -> dict[Session, Survey]:
        """In a thread, since the controller evicts a listener that is silent for long."""
        surveys = {}
        for client, stored in inventory.sessions.items():
            session = self._planner.state.sessions.get(client)
            if session and client not in changes.clients and len(stored.deliveries) >= LONG_BACKLOG:
                surveys[session] = await asyncio.to_thread(survey, session, inventory, False)
        return surveys

    def compare(self, data: bytes, is_primary: bool) -> None:
        try:
            self._compare(decode(data, _Summary), is_primary)
        except Diverged as error:
            self._planner.pending.append(Diverge(str(error)))

    def _compare(self, summary: _Summary, is_primary: bool) -> None:
        planner, peer = self._planner, summary.broker
        planner.state.wills.broker_lives(peer, planner.tick())
        comparison = self._comparisons.setdefault(peer, Comparison(planner, peer))
        if not is_primary:
            comparison.stop()
        elif self._listing and summary.number not in (0, comparison.last_number):
            comparison.last_number = summary.number
            comparison.add(decode(summary.listing, Listing), self._listing, self._begun_at)

    def forget_peers(self) -> None:
        for comparison in self._comparisons.values():
            comparison.stop()

    def reset(self) -> None:
        """Drop the reading under way and the last one, since the broker is about to change."""
        self.forget_peers()
        if self._task and not self._task.cancel():
            self._task.exception()  # or asyncio would log it
        self._task, self._listing, self._due = None, None, time.monotonic()
        self._summary = _Summary(VERSION, self._planner.address, 0, b"")
