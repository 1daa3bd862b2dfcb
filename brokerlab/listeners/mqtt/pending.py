"""The operations that are planned and not yet due."""

import math
from collections import deque

from brokerlab.listeners.mqtt.elision import Elision
from brokerlab.listeners.mqtt.operations import Barrier, Diverge, Message, Operation, Subscribe

ANSWER_S = 0.1
"""How long a publish waits for its own broker's answer before the local ACL alone decides."""
_OPERATION_BYTES = 200


class Pending(deque[Operation]):
    def add_subscription(self, subscribe: Subscribe) -> None:
        """Put it before the publishes that are still unanswered, as its broker took it first."""
        place = len(self)
        for index, operation in enumerate(self):
            if isinstance(operation, Message):
                if operation.awaited:
                    place = min(place, index)
            elif isinstance(operation, Barrier | Diverge) or operation.login == subscribe.login:
                place = len(self)
        self.insert(place, subscribe)

    def take_due(self, now: float, flush: bool, elision: Elision) -> tuple[list[Operation], int]:
        """The operations that are due, and about how many bytes they hold."""
        due, size = [], 0
        waited_enough = math.inf if flush else now - ANSWER_S
        while self:
            if type(first := self[0]) is Message:
                if first.awaited and first.at > waited_enough:
                    break
                if not flush and elision.should_wait(first, now):
                    break
                if elision.skips(first):
                    self.popleft()
                    continue
                size += len(first.content.payload) + len(first.content.properties)
            due.append(self.popleft())
        return due, size + _OPERATION_BYTES * len(due)
