"""result.json: the measurements and the verdict, as a pure function of the history."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from brokerlab.formats.units import DURATION
from brokerlab.scenarios.checkers import factory, field, load, messages
from brokerlab.scenarios.checkers.ledger import Ledger
from brokerlab.scenarios.checkers.outage import Outage, outages
from brokerlab.scenarios.checkers.reach import cut_off
from brokerlab.scenarios.history import Client, History, milliseconds

Result = dict[str, Any]

VERSION = 1
_MAX_WARNINGS = 50

_EXCESS = {
    "lost": "confirmed and never received",
    "unexpected": "received that nobody sent, or altered",
    "duplicated": "delivered again",
    "reordered": "delivered out of order",
}
_BASIS = {"lost": "publisher with confirms", "unexpected": "publisher or consumer"}


def judge(history: History, ledger: Ledger | None = None) -> Result:
    ledger = ledger or Ledger(history)
    found = outages(history, ledger)
    healed = {event["number"]: event["t"] for event in history.events("heal")}
    brokers = load.brokers(history)
    environment = history.first("environment") or history.events("run")[0]
    measured: Result = {
        "environment": environment["environment"],
        "name": history.scenario["name"],
        "seed": history.scenario["seed"],
        "complete": history.complete,
        "duration_s": round(history.duration_s, 3),
        "messages": messages.counts(history, ledger),
        "throughput_per_s": messages.throughput_per_s(history, ledger),
        "latency_ms": messages.latency(ledger),
        "faults": [
            {
                "at_ms": history.offset_ms(fault["t"]),
                "do": fault["do"],
                "target": fault["target"],
                "outage_ms": outage.ms,
                "apply_ms": milliseconds(fault["applied"] - fault["t"]),
                "healed_ms": (t := healed.get(fault["number"])) and history.offset_ms(t),
                "worst_client": outage.worst and outage.worst.host,
                "never_recovered": len(outage.stranded),
                **repeats,
            }
            for fault, outage, repeats in zip(
                history.events("fault"), found, messages.repeats(history, ledger), strict=True
            )
        ],
        "links": load.links(history),
        "brokers": brokers,
        "imbalance": load.imbalance(brokers),
        "load": load.keeping_up(history, ledger),
        "components": load.components(history),
        "commands": [
            {"name": event["name"], "host": event["host"], "exit_code": event["code"]}
            for event in history.events("command-ended")
        ],
        "factory": factory.summary(history),
        "election": field.summary(history, ledger),
    }
    reasons = [*_mishaps(history), *_commands(history)]
    if history.complete:
        reasons += [*_clients(history, measured, found), *_bounds(history, measured)]
    aborted = history.first("aborted")
    return {
        "version": VERSION,
        "verdict": "fail" if reasons else "pass",
        "exit_code": aborted["exit_code"] if aborted else int(bool(reasons)),
        "reasons": reasons,
        "warnings": _tally([*_warnings(history), *_unjudged(history, measured, found)]),
        **measured,
    }


def _mishaps(history: History) -> Iterator[str]:
    for event in history.events("problem") + history.events("aborted"):
        yield event["text"]
    if not history.complete and not history.events("aborted"):
        yield "the run was cut short: its history has no end"


def _commands(history: History) -> Iterator[str]:
    for event in history.events("command-ended"):
        code = event["code"]
        if code == (None if event["background"] else 0):
            continue
        if code is None:
            what = "was still running when `duration` was up"
        else:
            what = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
            what += ", but a background command must stay up" if event["background"] else ""
        tail = f". The end of {event['name']}.log:\n{event['tail']}" if event["tail"] else ""
        tail = tail or f"; see logs/{event['name']}.log"
        yield f"{event['name']} {what}{tail}"


def _clients(history: History, measured: Result, found: list[Outage]) -> Iterator[str]:
    built_in = any(not client.wire for client in history.with_role("publisher"))
    if built_in and measured["messages"]["confirmed"] == 0:
        yield "the publishers had no message confirmed"
    isolated = cut_off(history)
    shut_out = [
        client
        for client in history.with_role("publisher", "consumer")
        if client.failed_connects and not client.connected and client.host not in isolated
    ]
    if shut_out:
        yield f"{_some(shut_out)} never connected: {shut_out[0].failed_connects[-1].cause}"
    yield from _stranded(history, measured, found, judged=True)


def _stranded(
    history: History, measured: Result, found: list[Outage], *, judged: bool
) -> Iterator[str]:
    """A user's program may have had no wish to come back, so it is judged only on request."""
    bounded = "outage" in history.scenario["expect"]
    for fault, outage in zip(measured["faults"], found, strict=True):
        if clients := [each for each in outage.stranded if (bounded or not each.wire) == judged]:
            yield f"{_some(clients)} never recovered from {_named(fault)}"


def _unjudged(history: History, measured: Result, found: list[Outage]) -> Iterator[str]:
    yield from _stranded(history, measured, found, judged=False)
    for event in history.events("drain-shared") if measured["messages"]["lost"] else ():
        yield (
            f"a broker still counted a dead consumer on {', '.join(event['queues'])}, "
            "and what that consumer held counts as lost"
        )
    for name in "lost", "unexpected":
        if name not in history.scenario["expect"] and (count := measured["messages"][name]):
            yield f"{name}: {count:,} {_EXCESS[name]}; `expect: {{{name}: 0}}` would fail the run"


def _bounds(history: History, measured: Result) -> Iterator[str]:
    bounds = history.scenario["expect"]
    only_commands = all(each["kind"] == "command" for each in history.scenario["workloads"])
    for name, meaning in _EXCESS.items():
        if name in bounds and only_commands and measured["messages"][name] is None:
            yield f"{name}: not measured, since the wire showed no {_BASIS.get(name, 'consumer')}"
        elif name in bounds and (count := measured["messages"][name] or 0) > bounds[name]:
            yield f"{name}: {count:,} {meaning}; expected at most {bounds[name]:,}"
    if "outage" in bounds:
        limit_ms = DURATION.parse(bounds["outage"]) * 1000
        for fault in measured["faults"]:
            if fault["outage_ms"] is None and not fault["never_recovered"]:
                yield f"outage: no client was there to measure {_named(fault)}"
            elif (fault["outage_ms"] or 0) > limit_ms:
                yield (
                    f"outage: {fault['outage_ms']:,g} ms after {_named(fault)}; "
                    f"expected at most {limit_ms:,g} ms"
                )
    if "orphans" in bounds and (count := measured["election"]["orphans"]) > bounds["orphans"]:
        yield f"orphans: {count:,} left with no leader; expected at most {bounds['orphans']:,}"


def _warnings(history: History) -> Iterator[str]:
    for warning in history.events("warning"):
        yield warning["text"]
    yield from field.warnings(history)
    first_fault = min((event["t"] for event in history.events("fault")), default=history.stop)
    for client in history.with_role("publisher", "consumer"):
        for event in client.disconnected:
            if event.t < first_fault and not client.wire:
                yield f"{client} lost its connection with no fault to blame: {event.cause}"
    if history.events("fault"):
        hosts = {client.host for client in history.clients.values()}
        for host in sorted(hosts & cut_off(history)):
            yield f"{host} was cut off for good, so its clients are left out of the outage"
    for drain in history.events("drained"):
        if drain["failure"]:
            yield f"the final drain failed, so what it missed counts as lost: {drain['failure']}"
        elif len(drain["emptied"]) < drain["wanted"]:
            yield f"the cluster's address led the final drain only to {', '.join(drain['emptied'])}"


def _tally(texts: list[str]) -> list[str]:
    lines = [text + (f" ({count} times)" * (count > 1)) for text, count in Counter(texts).items()]
    if len(lines) > _MAX_WARNINGS:
        lines[_MAX_WARNINGS:] = [f"{len(lines) - _MAX_WARNINGS} more warnings are in the history"]
    return lines


def _some(clients: list[Client]) -> str:
    return str(clients[0]) + (f" and {len(clients) - 1} more" * (len(clients) > 1))


def _named(fault: Result) -> str:
    return f"{fault['do']} of {fault['target']} at {fault['at_ms'] / 1000:.1f} s"
