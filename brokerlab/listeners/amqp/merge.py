"""Adding to the local broker what a peer's snapshot holds and it lacks. Nothing is removed."""

from collections import Counter

from brokerlab.listeners.amqp.definitions import Definitions, Difference
from brokerlab.listeners.amqp.held_messages import HeldMessages
from brokerlab.listeners.amqp.listing import Policy
from brokerlab.listeners.amqp.local_copy import LocalCopy
from brokerlab.listeners.amqp.queue_settings import QUORUM
from brokerlab.listeners.replica import Diverged
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.channel_state import DURABLE
from brokerlab.protocols.amqp.events import Queue
from brokerlab.protocols.amqp.message import Message, traits


class Merge:
    def __init__(self, copy: LocalCopy, volatile_only: bool) -> None:
        """With `volatile_only`, only what a restart takes is added: the rest was settled."""
        self._copy = copy
        self._volatile_only = volatile_only
        self._unmatched: dict[Queue, Counter[int]] = {}
        """Each queue's own messages that the peer has not shown yet, by fingerprint."""
        self.added = 0

    async def add_definitions(self, theirs: Definitions, policies: list[Policy]) -> None:
        copy, present = self._copy, self._copy.catalog.policies
        names = {(policy.vhost, policy.name, policy.is_operators) for policy in present}
        new = [p for p in policies if (p.vhost, p.name, p.is_operators) not in names]
        missing = Difference.between(theirs, copy.catalog.definitions, set())
        if self._volatile_only:
            missing = missing.transient(theirs)
        else:
            await copy.management.replace_policies(present, present + new)
        await copy.declare(missing.additions(theirs))
        copy.catalog.learn_settings(await copy.management.listing(), copy.broker.feed_names())

    async def _read(self, queue: Queue) -> Counter[int]:
        held, found = HeldMessages(self._copy, queue), Counter[int]()
        try:
            async for batch in held.read_ready():
                found.update(got.message.fingerprint() for _, got in batch)
        finally:
            await self._copy.broker.finish(held.put_all_back())
        return found

    def _volatile(self, queue: Queue, messages: list[Message]) -> list[Message]:
        declared = self._copy.catalog.definitions.queues.get(queue)
        if declared is None or self._copy.catalog.settings(queue).type == QUORUM:
            return []
        if not declared.flags & DURABLE:
            return messages
        return [message for message in messages if not traits(message.properties).is_persistent]

    async def add_messages(self, queue: Queue, messages: list[Message]) -> None:
        """Of identical messages, the copy ends with as many as either side had."""
        if self._volatile_only:
            messages = self._volatile(queue, messages)
        if not (messages and self._copy.catalog.settings(queue).is_replicated):
            return
        if queue not in self._unmatched:
            self._unmatched[queue] = await self._read(queue)
        unmatched, lacking = self._unmatched[queue], []
        for message in messages:
            if unmatched[fingerprint := message.fingerprint()]:
                unmatched[fingerprint] -= 1
            else:
                lacking.append(message)
        if not lacking:
            return
        refused = await self._copy.writer.write(queue, lacking)
        self.added += len(lacking) - len(refused)
        problem = f"{codec.text(queue.name)} did not take {len(refused)} of a peer's messages"
        if refused and not self._copy.catalog.settings(queue).rejects:
            raise Diverged(f"its queue {problem}")
        if refused:
            self._copy.context.warn(f"the full queue {problem}: they are lost")
