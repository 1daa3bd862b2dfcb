"""The ways in which a copy begins: from its own broker, from a peer's snapshot, or from both."""

import math
from collections.abc import Callable

from brokerlab.brokers.mosquitto_process import MosquittoProcess
from brokerlab.listeners.mqtt import rebuild
from brokerlab.listeners.mqtt.applier import Applier
from brokerlab.listeners.mqtt.inventory import BrokerReader, Inventory, at_once
from brokerlab.listeners.mqtt.merge import Merge
from brokerlab.listeners.mqtt.operations import Message
from brokerlab.listeners.mqtt.planner import Planner
from brokerlab.listeners.mqtt.reconcile import ends_at, reconcile
from brokerlab.listeners.mqtt.session_store import Stored
from brokerlab.listeners.mqtt.sessions import UNKNOWN_USER, Session
from brokerlab.listeners.mqtt.snapshot import Copy
from brokerlab.listeners.replica import Diverged, ReplicaContext
from brokerlab.protocols.mqtt.codec import Login


class Joiner:
    """No operation may be applied while one of its methods runs."""

    def __init__(
        self, context: ReplicaContext, planner: Planner, applier: Applier, reader: BrokerReader
    ) -> None:
        self._context, self._planner = context, planner
        self._applier, self._reader = applier, reader

    def check_settings(self) -> None:
        """Raise Diverged if the broker is set up in a way that cannot be replicated."""
        config = self._context.config
        if not config.pid_file:
            self._context.warn(
                f"the listener of {config.broker} has no `pid_file`, so it cannot check that its "
                "broker opens no bridge"
            )
            return
        try:
            process = MosquittoProcess(config.pid_file)
            setting = process.unreplicable_setting(config.port)
        except (OSError, ValueError) as error:
            raise Diverged(
                f"it cannot read the config of the Mosquitto that {config.pid_file} names: {error}"
            ) from None
        if setting:
            raise Diverged(f"its broker cannot be replicated: {setting}")

    async def read_into_ledger(self, *, visits_all: bool = False) -> Inventory:
        changes = self._planner.record_changes()
        try:
            inventory = await self._reader.read(at_once, visits_all=visits_all)
        finally:
            self._planner.activity.stop(changes)
        reconcile(self._planner.ledger, inventory, changes, with_qos_0=True)
        return inventory

    async def _apply(self, batches: rebuild.Batches) -> None:
        for operations in batches:
            await self._applier.apply(operations)

    async def adopt(self, stored: Stored) -> None:
        planner, name = self._planner, self._context.config.broker
        self.check_settings()
        await self._applier.logins.begin()
        await self._context.catch_up()
        planner.state.dollar_roots |= stored.dollar_roots
        for session in stored.restored(planner.tick()):
            if session.login.client not in planner.state.sessions:
                planner.ledger.add(session)
        inventory = await self.read_into_ledger(visits_all=True)
        away = [each for each in planner.state.sessions.values() if each.holder is None]
        for session in away:
            self._adopt_session(session, inventory)
        away = [each for each in away if each.remaining_s(planner.state.now)]
        disturbed = [each for each in away if _needs_login(each, inventory)]
        # QoS 0 messages can be put back for one session only by putting them back for all.
        has_qos_0 = any(each.owes_qos_0 for each in disturbed)
        await self._apply(rebuild.leave(away if has_qos_0 else disturbed, planner.state))
        if inventory.gone:
            self._context.warn(f"{name} came back without {len(inventory.gone)} of its sessions")
        if not self._context.config.database:
            self._context.warn(
                f"the listener of {name} has no `database`, so it knows only the sessions whose "
                "clients it has seen, and compares only those that are away"
            )

    def _adopt_session(self, session: Session, inventory: Inventory) -> None:
        """The database knows better than the listener's file, which may be older."""
        client = session.login.client
        if not (session.is_saved and (stored := inventory.sessions.get(client))):
            return
        session.expiry_s, session.ends_at = stored.expiry_s, ends_at(stored, inventory.at)
        if session.login.user not in (None, stored.user):
            session.login = Login(client, UNKNOWN_USER)
        # The broker has promised to take these, and passes them on at their PUBREL.
        session.unreleased, session.broker = stored.unreleased, self._planner.address
        for content in stored.unreleased.values():
            self._planner.publish(Message(content, None, accepted=True), is_local=True)

    async def load(self, copy: Copy, stored: Stored, on_wiped: Callable[[], None]) -> None:
        logins, state = self._applier.logins, self._planner.state
        logins.is_loading = True
        await logins.begin()
        read_at = state.now
        for receives in (False, True):
            self._applier.stand_ins.close()
            old = await self._reader.read_saved(with_backlogs=False)
            for client in {*stored.clients, *old.sessions, *state.sessions, *state.wills.waiting}:
                await (await logins.as_listener(client)).leave()
            on_wiped()
            retained = [Message(content, None, at=read_at) for content in copy.retained]
            await self._apply(rebuild.rebuild(state, retained, old.retained, receives))
            if not (lack := _lack(copy, await self._reader.read_saved(with_backlogs=False))):
                logins.is_loading = False
                return
        raise Diverged(
            f"its broker did not keep {lack}; give all brokers the same ACL and limits, and let "
            "the listener write there"
        )

    async def merge(self, peer: Copy) -> int:
        inventory = await self.read_into_ledger()
        merge = Merge(self._planner, peer, inventory.retained)
        if merge.changes_anything:
            await self._apply(merge.batches())
            await self._reader.save()
            if self._reader.obstacle:
                raise Diverged(self._reader.obstacle)
        return merge.count


def _needs_login(session: Session, inventory: Inventory) -> bool:
    """Whether a session must be left anew.

    A restarted Mosquitto has no shared subscriptions, and 2.0.11 no longer expires its sessions.
    Reading a session by logging in to it took its QoS 0 messages.
    """
    was_drained = session.owes_qos_0 and session.login.client in inventory.visited
    return bool(was_drained or session.filters(shared=True) or session.ends_at < math.inf)


def _lack(copy: Copy, loaded: Inventory) -> str:
    """What a broker lacks of the copy that it was loaded with. Empty if nothing."""
    topics = {content.topic for content in loaded.retained}
    for content in copy.retained:
        if not (content.topic in topics or content.expiry_s or content.topic[:4] == b"$SYS"):
            return f"the retained message on {content.topic.decode()!r}"
    if not loaded.has_database:
        return ""
    for session in rebuild.lasting(copy.state):
        stored = loaded.sessions.get(session.login.client)
        count = stored.queued_count if stored else 0
        if count < copy.least_counts.get(session.login.client, 0):
            return f"all messages for client {session.login}"
    return ""
