"""Clients whose connections the listeners cannot follow, time after time.

A client is known only by its address, which a NAT shares among many. Open connections are
therefore never touched, and an address that has others open is only paused: its new connections
wait a moment and then all go on. Any other address is refused, for longer each time.
"""

from dataclasses import dataclass

from brokerlab.controller_apps.openflow.rules import Outbox
from brokerlab.formats.events.controller import ClientShutOut

STRIKES = 3
FORGIVEN_AFTER_S = 60.0
PAUSE_S = 2.0
FIRST_REFUSAL_S, LONGEST_REFUSAL_S = 5.0, 60.0


@dataclass
class _Offender:
    struck_at: float
    strikes: int = 0
    until: float = 0.0
    refusal_s: float = 0.0
    shared: bool = False


class ShutOut:
    def __init__(self, out: Outbox) -> None:
        self._out = out
        self._offenders: dict[str, _Offender] = {}

    def strike(self, address: str, opened: float, shared: bool, reason: str, now: float) -> None:
        """Count a reset. Connections that were open at the last one fell to the same cause."""
        self._offenders = {
            known: offender
            for known, offender in self._offenders.items()
            if now - max(offender.struck_at, offender.until) < FORGIVEN_AFTER_S
        }
        offender = self._offenders.setdefault(address, _Offender(now))
        if offender.strikes and opened <= offender.struck_at:
            return
        offender.struck_at, offender.shared = now, shared
        offender.strikes += 1
        if offender.strikes < STRIKES:
            self._out.warn(
                f"a connection from {address} cannot be replicated, and is reset: {reason}"
            )
            return
        if shared:
            seconds, effect = PAUSE_S, "wait"
        else:
            offender.refusal_s = min(2 * offender.refusal_s or FIRST_REFUSAL_S, LONGEST_REFUSAL_S)
            seconds, effect = offender.refusal_s, "are refused"
        offender.until = now + seconds
        self._out.emit(ClientShutOut(address, seconds, reason))
        self._out.warn(
            f"{address} keeps opening connections that cannot be replicated ({reason}), so its "
            f"new ones {effect} for {seconds:g} s"
        )

    def addresses(self, now: float) -> list[str]:
        """Those that get no new connection at present."""
        return [address for address, offender in self._offenders.items() if now < offender.until]

    def is_refused(self, address: str) -> bool:
        """Whether one of `addresses` is refused, and not paused."""
        return not self._offenders[address].shared
