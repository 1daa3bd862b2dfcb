"""The os-ken app. It takes the switches' messages, and passes on those that are other apps'."""

import asyncio
import queue
import ssl
from collections.abc import Iterable
from typing import Any, ClassVar

from os_ken.base.app_manager import AppManager
from os_ken.controller import ofp_event
from os_ken.controller.handler import CONFIG_DISPATCHER, DEAD_DISPATCHER, MAIN_DISPATCHER
from os_ken.controller.ofp_handler import OFPHandler
from os_ken.lib import hub
from os_ken.ofproto import ofproto_v1_3 as ofp

from brokerlab.controller_apps.membership.controller_role import EventMastered
from brokerlab.controller_apps.openflow import codec, rules
from brokerlab.controller_apps.ryu_apps import threads
from brokerlab.controller_apps.switch_connections import SwitchConnections
from brokerlab.formats.controller_config import Tls
from brokerlab.formats.errors import BadInput

MAX_BACKLOG = 10_000
"""Events that other apps have yet to take. Past it their packet-ins are dropped."""

_SHARED = {ofp.OFPT_PORT_STATUS, ofp.OFPT_BARRIER_REPLY, ofp.OFPT_ECHO_REPLY, ofp.OFPT_ERROR}


def _lists_flows(message: Any) -> bool:
    return bool(message.msg_type == ofp.OFPT_MULTIPART_REPLY and message.type == ofp.OFPMP_FLOW)


def _ours_alone(message: Any) -> bool:
    if message.msg_type == ofp.OFPT_MULTIPART_REPLY:
        return bool(message.xid & ~0xFF == codec.DUMP_XID)
    return bool(message.msg_type == ofp.OFPT_ROLE_REPLY)


class ClusterApp(OFPHandler):  # type: ignore[misc]
    """Stands where os-ken's own handler of handshakes does, through which every event goes.

    Another app thus sees neither our probes, which a learning switch would flood, nor our rules.
    It hears of a switch only once this process is its master and the switch will take its rules.
    """

    OFP_VERSIONS: ClassVar = [ofp.OFP_VERSION]
    _EVENTS: ClassVar = [EventMastered]

    def __init__(self, sessions: SwitchConnections) -> None:
        super().__init__()
        self._sessions = sessions
        self._loop = asyncio.get_running_loop()
        self._handshakes: dict[Any, list[Any]] = {}
        """Each switch's features and ports, as the events that brought them."""
        self._introduced: dict[Any, int] = {}
        """Each switch that the other apps know, and in which generation they were told."""
        self._backlog: queue.SimpleQueue[tuple[Any, str | None]] = queue.SimpleQueue()
        sessions.on_mastered = self._introduce

    def start(self) -> None:
        hub.spawn(self._feed_other_apps)  # OFPHandler's own would listen on every address

    def _feed_other_apps(self) -> None:
        """In a thread, since an app that is behind blocks whoever hands it an event."""
        while True:
            super().send_event_to_observers(*self._backlog.get())

    def _pass_on(self, event: Any, state: str | None) -> None:
        droppable = isinstance(event, ofp_event.EventOFPPacketIn)
        if type(event) in self.observers and not (
            droppable and self._backlog.qsize() > MAX_BACKLOG
        ):
            self._backlog.put((event, state))

    def take_own(self, datapath: Any, raw: bytes) -> bool:
        """Whether a message is one of our frequent ones, which os-ken then need not parse."""
        if message := codec.decode_own(datapath.id, raw):
            self._loop.call_soon(self._sessions.received, datapath, message)
        return message is not None

    def send_event_to_observers(self, event: Any, state: str | None = None) -> None:
        # Called later, a fault in our logic ends the process and is not blamed on the switch.
        call, sessions = self._loop.call_soon, self._sessions
        message = getattr(event, "msg", None)
        datapath = message.datapath if message else event.datapath
        if message is None:
            if isinstance(event, ofp_event.EventOFPStateChange) and state == MAIN_DISPATCHER:
                call(sessions.connected, datapath)
        elif message.msg_type == ofp.OFPT_FEATURES_REPLY:
            self._handshakes[datapath] = [event]
        elif state == CONFIG_DISPATCHER and isinstance(event, ofp_event.EventOFPPortDescStatsReply):
            self._handshakes.get(datapath, []).append(event)
        elif _ours_alone(message):
            call(sessions.parsed, message)
            return
        elif message.msg_type in _SHARED:
            call(sessions.parsed, message)
        elif _lists_flows(message):
            message.body = [flow for flow in message.body if not rules.is_ours(flow.cookie)]
        if datapath in self._introduced and (sessions.master or state == DEAD_DISPATCHER):
            self._pass_on(event, state)
        if state == DEAD_DISPATCHER:
            self._handshakes.pop(datapath, None)
            self._introduced.pop(datapath, None)
            call(sessions.disconnected, datapath)

    def _introduce(self, datapath: Any, generation: int) -> None:
        if (handshake := self._handshakes.get(datapath)) is None:
            return
        # Once only: an app that greets a switch by emptying it makes us read that switch again.
        if self._introduced.get(datapath) != generation:
            self._introduced[datapath] = generation
            connected = ofp_event.EventOFPStateChange(datapath)
            connected.state = MAIN_DISPATCHER
            for event in handshake:
                self._pass_on(event, CONFIG_DISPATCHER)
            self._pass_on(connected, MAIN_DISPATCHER)
        self._pass_on(EventMastered(datapath), MAIN_DISPATCHER)


def switch_context(tls: Tls) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = ssl.CERT_REQUIRED
    try:
        context.load_cert_chain(tls.certificate, tls.key, password="")
        context.load_verify_locations(tls.ca)
    except OSError as error:
        raise BadInput(
            f"tls: {tls.certificate}, {tls.key} and {tls.ca} must be a PEM certificate, its "
            f"unencrypted key and a certificate authority: {error.strerror}"
        ) from None
    return context


def start(sessions: SwitchConnections, others: Iterable[tuple[type, dict[str, object]]]) -> None:
    """Start our app and `others`, each of which comes with its arguments."""
    manager = AppManager.get_instance()
    manager.instantiate(ClusterApp, sessions)
    try:
        for app, arguments in others:
            name = app.__name__
            manager.instantiate(app, **arguments)
        for name, instance in manager.applications.items():  # noqa: B007
            instance.start()
    except Exception as error:
        raise BadInput(f"the app {name} did not start: {type(error).__name__}: {error}") from None
    threads.release()
