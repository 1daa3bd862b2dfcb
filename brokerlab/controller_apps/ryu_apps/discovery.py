"""Has an app's questions about the topology wait until the links are known.

Many apps ask for the links once, when a switch enters. Under Ryu, that works as far as discovery
wins a race with them. Here the events keep their order, and the answer comes after the race.
"""

from typing import Any

from os_ken.base import app_manager
from os_ken.lib import hub

MAX_EVENTS = 10_000
"""What may queue for one app. os-ken's 128 would stall discovery while an app waits for it."""
_ROUND_S = 0.25
_MAX_ROUNDS = 20
_QUESTIONS = ("EventSwitchRequest", "EventLinkRequest")


class _Discovery:
    def __init__(self) -> None:
        self._explored: set[Any] = set()

    def wait(self) -> None:
        """Probe every port anew, until two rounds bring no further switch or link."""
        switches = app_manager.lookup_service_brick("switches")
        if not switches or self._explored >= set(switches.dps.values()):
            return
        quiet_rounds = 0
        for _ in range(_MAX_ROUNDS):
            before = set(switches.dps.values()), set(switches.links)
            for port in list(switches.ports):
                switches.ports.move_front(port)
            switches.lldp_event.set()
            hub.sleep(_ROUND_S)
            is_answered = switches.events.empty() and all(
                port.timestamp for port in switches.ports.values()
            )
            is_same = before == (set(switches.dps.values()), set(switches.links))
            quiet_rounds = quiet_rounds + 1 if is_answered and is_same else 0
            if quiet_rounds == 2:
                break
        self._explored = set(switches.dps.values())


def install() -> None:
    base, discovery = app_manager.OSKenApp, _Discovery()
    make, ask = base.__init__, base.send_request

    def init(app: Any, *arguments: object, **contexts: object) -> None:
        make(app, *arguments, **contexts)
        app.events, app._events_sem = hub.Queue(MAX_EVENTS), hub.BoundedSemaphore(MAX_EVENTS)

    def send_request(app: Any, req: object) -> object:
        if type(req).__name__ in _QUESTIONS:
            discovery.wait()
        return ask(app, req)

    base.__init__, base.send_request = init, send_request
