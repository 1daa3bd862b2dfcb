"""What a Mosquitto ACL file lets one client read or write."""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, Literal

from paho.mqtt.matcher import MQTTMatcher

Rules = tuple[tuple[str, bool], ...]
"""Topic filters, each with whether it allows. The first that matches decides; if none, it is no."""

_ACCESS = ("read", "write", "readwrite", "deny")


class Acl:
    def __init__(self, lines: Iterable[str]) -> None:
        """The lines are as `mosquitto.read_acl` returns them."""
        self._by_user: defaultdict[str | None, list[tuple[str, str]]] = defaultdict(list)
        self._patterns: list[tuple[str, str]] = []
        user = None  # The rules before the first user are for anonymous clients.
        for line in lines:
            keyword, _, rest = line.partition(" ")
            access, _, topics = rest.partition(" ")
            rule = (access, topics) if topics and access in _ACCESS else ("readwrite", rest)
            if keyword == "user":
                user = rest
            elif keyword == "topic":
                self._by_user[user].append(rule)
            else:
                self._patterns.append(rule)

    def rules(self, user: str | None, client_id: str, access: Literal["read", "write"]) -> Rules:
        """In Mosquitto's order: the user's own before the patterns, and denials first."""
        patterns = [
            (granted, topics.replace("%c", client_id).replace("%u", user or ""))
            for granted, topics in self._patterns
            if user is not None or "%u" not in topics
        ]
        if {"+", "#"} & set(client_id + (user or "")):
            patterns = []
        rules: list[tuple[str, bool]] = []
        for section in self._by_user.get(user, []), patterns:
            rules += [(topics, False) for granted, topics in section if granted == "deny"]
            rules += [(topics, True) for granted, topics in section if access in granted]
        return tuple(rules)


def filter_tree() -> Any:
    """An empty mapping from topic filters, whose `iter_match(topic)` yields those that match."""
    return MQTTMatcher()  # type: ignore[no-untyped-call]


@lru_cache(maxsize=1024)
def _tree(rules: Rules) -> Any:
    tree = filter_tree()
    for rank, (topics, allowed) in reversed(list(enumerate(rules))):
        tree[topics] = rank, allowed
    return tree


def allows(rules: Rules, topic: str) -> bool:
    return bool(min(_tree(rules).iter_match(topic), default=(0, False))[1])
