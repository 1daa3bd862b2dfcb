"""A client's connections one by one: how each ended, and when its work was taken up again."""

from bisect import bisect_right
from collections import defaultdict
from typing import Literal, NamedTuple

from brokerlab.formats.events.clients import Closed, Connected
from brokerlab.formats.events.mqtt import MqttConnected
from brokerlab.scenarios.checkers.outage.waits import Break
from brokerlab.scenarios.checkers.reach import ENDING, stopped_brokers
from brokerlab.scenarios.history import NEVER, Client, History


class Connection(NamedTuple):
    opening: Connected
    ended: int
    ending: Literal["closed", "hung up", "broken"]
    replaced: int
    """When the client's next connection opened, or NEVER."""


def connections(history: History, client: Client) -> list[Connection]:
    found = []
    for index, opening in enumerate(client.connected):
        following = client.connected[index + 1 : index + 2]
        replaced = following[0].t if following else NEVER
        if index >= len(client.ended):
            ended = min(replaced, client.left, history.last)
            found.append(Connection(opening, ended, "hung up", replaced))
        elif isinstance(end := client.ended[index], Closed) or (end.by, end.t) in history.takeovers:
            found.append(Connection(opening, end.t, "closed", replaced))
        else:
            found.append(
                Connection(opening, end.t, "hung up" if end.hung_up else "broken", replaced)
            )
    return _with_kills(history, client, found) if client.wire else found


def _with_kills(history: History, client: Client, own: list[Connection]) -> list[Connection]:
    """A program's connection was broken if it ended with the program, and came back with it."""
    for fault in history.faults:
        if fault.do in ENDING and client.host == (fault.host or fault.target):
            healed = history.healed(fault)
            own = [
                each._replace(ending="broken")
                if fault.t <= each.ended <= healed < each.replaced < NEVER
                else each
                for each in own
            ]
    return own


def built_in_breaks(history: History, client: Client) -> list[Break]:
    """A built-in client is trying to connect whenever it has no connection."""
    breaks = []
    first = client.connected[0].t if client.connected else NEVER
    if client.failed_connects and client.failed_connects[0].t < first:
        breaks.append(Break(client.started, first))
    for connection in connections(history, client):
        if connection.ending == "broken":
            breaks.append(Break(connection.ended, connection.replaced))
    return breaks


def struck_at(history: History, connection: Connection) -> int:
    """When the fault came that had a connection's broker down as it ended, or NEVER."""
    broker = history.broker_of(connection.opening)
    candidates = {broker} if broker else set(history.brokers)
    for fault in history.faults_between(connection.opening.t, connection.ended):
        in_force = history.healed(fault) > connection.ended
        if in_force and candidates.intersection(stopped_brokers(history, fault)):
            return fault.t
    return NEVER


class Successors:
    """Finds the new client that took a program's work up, where the tap saw no resumption."""

    def __init__(self, history: History) -> None:
        self._starts: defaultdict[tuple[str, ...], list[int]] = defaultdict(list)
        self.last_connected: defaultdict[str, int] = defaultdict(int)
        """When a program on each host last took up any work."""
        for client in history.with_role("publisher", "consumer"):
            if client.wire:
                job = client.host, client.role, client.queue
                for length in 1, 2, 3:
                    self._starts[job[:length]].append(client.started)
                connected = client.connected[-1].t if client.connected else 0
                self.last_connected[client.host] = max(self.last_connected[client.host], connected)
        for starts in self._starts.values():
            starts.sort()
        client_ids = {login.client_id for login in history.events(MqttConnected)}
        self._sessions: defaultdict[str, list[Client]] = defaultdict(list)
        for client in history.with_role("consumer"):
            if client.wire and client.queue in client_ids:
                self._sessions[client.queue].append(client)

    def session_moved(self, after: int, client: Client) -> int:
        """When a consumer's MQTT client id next consumed on another host."""
        others = (each for each in self._sessions.get(client.queue, ()) if each.host != client.host)
        times = (opening.t for each in others for opening in each.connected)
        return min((t for t in times if t > after), default=NEVER)

    def first(self, after: int, *job: str) -> int:
        """When a client next started on a host, in a role and on a queue, as far as given."""
        starts = self._starts.get(job, [])
        index = bisect_right(starts, after)
        return starts[index] if index < len(starts) else NEVER
