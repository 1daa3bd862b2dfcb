"""Joins the lines of $BROKERLAB_OPS into messages, by queue and id."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter

from brokerlab.formats.events.ops import Op, OpsReported
from brokerlab.scenarios.checkers.wording import shortened
from brokerlab.scenarios.history import NEVER, History

Sighting = tuple[int, str]
"""A line's time, and its command."""
_Lines = defaultdict[Op, list[Sighting]]


@dataclass(slots=True)
class Message:
    queue: str
    id: str
    command: str
    sent: int
    confirmed: int = NEVER
    refused: int = NEVER
    receipts: list[Sighting] = field(default_factory=list)
    was_announced: bool = True
    """False if there is an answer and no `send`."""
    shares_id: bool = False
    """Whether another message with its id was received, which could as well be this one."""


@dataclass
class Matched:
    messages: list[Message] = field(default_factory=list)
    unsent: list[list[Sighting]] = field(default_factory=list)
    """The receipts of each id that nobody sent."""
    doubts: list[str] = field(default_factory=list)


def match(history: History) -> Matched:
    by_id = defaultdict[str, dict[str, _Lines]](lambda: defaultdict(lambda: defaultdict(list)))
    for event in history.events(OpsReported):
        for t, together in groupby(event.ops, itemgetter(0)):
            # Lines that were read at once keep their order, a nanosecond apart.
            for moment, (_, op, queue, name) in enumerate(together, t):
                by_id[name][queue][op].append((moment, event.command))
    matched, unclear = Matched(), []
    for name, queues in by_id.items():
        if len(queues) > 1 and not _settle_queues(queues):
            unclear.append(name)
        for queue, lines in queues.items():
            if messages := _messages(queue, name, lines):
                matched.messages += messages
            elif lines["receive"]:
                matched.unsent.append(lines["receive"])
    if unclear:
        matched.doubts.append(
            f"it cannot be told which queues owe {len(unclear):,} ids such as "
            f"{shortened(unclear[0])!r}, since some of their lines name no `queue`. "
            "Report a `send` and a `receive` for each queue, with its name"
        )
    return matched


def _settle_queues(queues: dict[str, _Lines]) -> bool:
    """Move one id's lines to the queues that it was sent to. False if that leaves a choice."""
    sent_to = [queue for queue, lines in queues.items() if lines["send"]]
    if sent_to == [""]:
        strays = [queue for queue in queues if queue]
    elif sent_to and "" in queues and "" not in sent_to:
        strays = [""]
    else:
        return True
    is_clear = len(strays) == 1 and (len(sent_to) == 1 or not queues[""]["receive"])
    for stray in strays:
        for op, sightings in queues.pop(stray).items():
            for queue in sent_to:
                queues[queue][op] += sightings
    return is_clear


def _messages(queue: str, name: str, lines: _Lines) -> list[Message]:
    """Those with one id. Sending it again is a retry, unless it had been confirmed."""
    sends, confirms = sorted(lines["send"]), sorted(t for t, _ in lines["confirm"])
    was_announced = bool(sends)
    if not (sends := sends or sorted(lines["confirm"] + lines["refuse"])[:1]):
        return []
    messages: list[Message] = []
    for t, command in sends:
        if not messages or messages[-1].confirmed < t:
            confirmed = confirms[len(messages)] if len(messages) < len(confirms) else NEVER
            messages.append(Message(queue, name, command, min(t, confirmed), confirmed))
    # Retries that were confirmed too may each have been another process's message.
    for confirmed in confirms[len(messages) : len(sends)]:
        messages.append(Message(queue, name, sends[-1][1], min(sends[-1][0], confirmed), confirmed))
    messages[0].was_announced = was_announced
    messages[-1].refused = min(lines["refuse"], default=(NEVER,))[0]
    receipts = sorted(lines["receive"])
    for index, receipt in enumerate(receipts):
        messages[min(index, len(messages) - 1)].receipts.append(receipt)
    for message in messages:
        message.shares_id = bool(receipts) and not message.receipts
    return messages
