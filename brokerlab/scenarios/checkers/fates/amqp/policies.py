"""The settings that a queue or an exchange ends up with, from its arguments and the policies."""

import re
from collections.abc import Iterable
from typing import Any

from msgspec import structs

from brokerlab.formats.events.amqp import Policy, Settings

_LOWEST_WINS = {"message_ttl", "expires", "max_length", "max_length_bytes", "delivery_limit"}
_KINDS = {"classic": "classic_queues", "quorum": "quorum_queues", "stream": "streams"}


class Policies:
    def __init__(self, policies: Iterable[Policy]) -> None:
        self._policies: list[tuple[Policy, re.Pattern[str]]] = []
        self.unreadable: list[str] = []
        """The patterns that RabbitMQ's regular expressions may allow, and Python's do not."""
        for policy in sorted(policies, key=lambda policy: -policy.priority):
            try:
                self._policies.append((policy, re.compile(policy.pattern)))
            except re.error:
                self.unreadable.append(policy.pattern)

    def of_queue(self, vhost: str, name: str, own: Settings) -> Settings:
        kinds = {"all", "queues", _KINDS.get(own.queue_type or "classic", "queues")}
        return self._apply(vhost, name, kinds, own)

    def of_exchange(self, vhost: str, name: str, own: Settings) -> Settings:
        return self._apply(vhost, name, {"all", "exchanges"}, own)

    def _apply(self, vhost: str, name: str, kinds: set[str], own: Settings) -> Settings:
        """One policy and one operator's policy apply: those of the highest priority."""
        chosen: dict[bool, Settings] = {}
        for policy, pattern in self._policies:
            if policy.vhost == vhost and policy.apply_to in kinds and pattern.search(name):
                chosen.setdefault(policy.is_operators, policy.settings)
        for settings in chosen.values():
            own = _merge(own, settings)
        return own


def _merge(own: Settings, policy: Settings) -> Settings:
    merged: dict[str, Any] = {}
    for key, value in structs.asdict(policy).items():
        given = getattr(own, key)
        if value is not None and (given is None or (key in _LOWEST_WINS and value < given)):
            merged[key] = value
    return structs.replace(own, **merged)
