"""The sentences that say why a fate is unknown, and what to change."""

from collections.abc import Collection, Iterator, Mapping

from brokerlab.scenarios.checkers.fates.amqp import missing
from brokerlab.scenarios.checkers.fates.amqp.topology import Queue

_NAMED = 3
_CAUSES = {
    missing.TTL_OR_FAULT: (
        "may have expired, or a fault may have taken them first. "
        "Give the queue a dead-letter queue, or a TTL that outlasts the run"
    ),
    missing.LIMIT_OR_FAULT: (
        "may have been dropped by a limit, or a fault may have taken them first. "
        "Give the queue a dead-letter queue, or raise the limit"
    ),
    missing.END_OR_FAULT: (
        "may have gone with a purge or the end of their queue, or a fault may have taken them "
        "first. Consume them, or keep the queue until the run is over"
    ),
    missing.RACE_OR_FAULT: (
        "were published just as a binding changed, so they were either not routed there or taken "
        "by a fault. Wait for the answer to a bind before publishing"
    ),
    missing.COUNT_IN_DOUBT: (
        "may have been lost, with other messages in their place in the count of a purge or a "
        "deletion: some that had no answer, or that seemed to expire. Consume the queue, or leave "
        "it to the final drain"
    ),
    missing.MOVE_OR_END: (
        "expired or overflowed just as their queue ended, so they either went with it or were "
        "lost from its dead-letter queue. Keep the queue until the run is over"
    ),
    missing.CALLER_IN_DOUBT: (
        "never reached a caller that may still have been there. Have callers wait over a second, "
        "use heartbeats, and give each request a `correlation_id`"
    ),
    missing.HELD: (
        "were taken with `basic.get` and never acked, and the broker may still hold them for that "
        "channel. Ack them, or close the channel before the run ends"
    ),
    missing.UNDECLARED: (
        "never turned up, and the tap did not see the queue being declared, so it may have a TTL "
        "or a limit. Declare it in the program or in `cluster.definitions`"
    ),
    missing.PLUGIN: (
        "never turned up, and only the broker knows how the exchange {exchange!r} routes. "
        "Use one of the types direct, fanout, topic and headers, and route by no header that has "
        "more than 10,000 values"
    ),
}
_DECLARE_IT = "Declare exchanges and bindings in the program or in `cluster.definitions`"


def _some(names: Collection[str]) -> str:
    more = len(names) - _NAMED
    return ", ".join(sorted(names)[:_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def of_fates(
    unknown: Mapping[tuple[int, Queue], int], names: list[str], opaque: Mapping[Queue, str]
) -> Iterator[str]:
    for cause, text in _CAUSES.items():
        if counts := {queue: count for (why, queue), count in unknown.items() if why == cause}:
            exchange = next((opaque[queue] for queue in counts if queue in opaque), "")
            yield f"{_messages(counts, names)} {text.format(exchange=exchange)}"


def of_repeats(counts: Mapping[Queue, int], names: list[str]) -> Iterator[str]:
    if counts:
        yield (
            f"{_messages(counts, names)} cannot be told from equal messages that may have come in "
            "their place: a repeat whose ack was lost, a publish that had no answer or seemed to "
            "expire, or a second reading of a stream. Give each message a `message_id`"
        )


def of_routes(queues: Collection[Queue], exchanges: set[str], names: list[str]) -> Iterator[str]:
    if queues:
        yield (
            f"{_some([names[queue.index] for queue in queues])} got messages by a route that the "
            f"tap did not see being made, so what it was owed is not known. {_DECLARE_IT}"
        )
    if exchanges:
        yield (
            f"the tap did not see the exchange {_some(exchanges)} being declared, so where its "
            f"messages went is not known. {_DECLARE_IT}"
        )


def of_patterns(patterns: list[str]) -> Iterator[str]:
    for pattern in patterns:
        yield (
            f"the queues that the policy pattern {pattern!r} matches are not known. "
            "Write it so that Python's `re` reads it too"
        )


def _messages(counts: Mapping[Queue, int], names: list[str]) -> str:
    where = _some([names[queue.index] for queue in counts])
    return f"{sum(counts.values()):,} confirmed messages in {where}"
