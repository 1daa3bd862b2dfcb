"""The os-ken app. It takes the switches' messages, and passes on those that are other apps'."""

import asyncio
import contextlib
import socket
import ssl
import threading
from collections.abc import Iterable
from typing import Any, ClassVar

from os_ken.base.app_manager import AppManager, OSKenApp
from os_ken.controller import controller, ofp_event
from os_ken.controller.handler import CONFIG_DISPATCHER, DEAD_DISPATCHER, MAIN_DISPATCHER
from os_ken.controller.ofp_handler import OFPHandler
from os_ken.ofproto import ofproto_v1_3 as ofp

from brokerlab.controller_apps import openflow, rules
from brokerlab.controller_apps.mastership import EventMastered
from brokerlab.controller_apps.sessions import Sessions
from brokerlab.formats.controller_config import Tls
from brokerlab.formats.errors import BadInput

HANDSHAKE_S = 10

_SHARED = {ofp.OFPT_PORT_STATUS, ofp.OFPT_BARRIER_REPLY, ofp.OFPT_ERROR}


def _ours_alone(message: Any) -> bool:
    if message.msg_type == ofp.OFPT_PACKET_IN:
        tagged = message.cookie & rules.TAG_MASK == rules.TAG
        return bool(tagged or message.reason == openflow.BEAT_REASON)
    if message.msg_type == ofp.OFPT_MULTIPART_REPLY:
        return bool(message.type == ofp.OFPMP_FLOW and message.xid & ~0xFF == openflow.DUMP_XID)
    return message.msg_type in (ofp.OFPT_ROLE_REPLY, ofp.OFPT_ECHO_REPLY)


class ClusterApp(OFPHandler):  # type: ignore[misc]
    """Stands where os-ken's own handler of handshakes does, through which every event goes.

    Another app thus never sees our probes, which a learning switch would flood, and hears of a
    switch only once this process is its master and the switch will take its rules.
    """

    OFP_VERSIONS: ClassVar = [ofp.OFP_VERSION]
    _EVENTS: ClassVar = [EventMastered]

    def __init__(self, sessions: Sessions, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__()
        self._sessions = sessions
        self._loop = loop
        self._features: dict[Any, Any] = {}
        self._introduced: set[Any] = set()
        sessions.on_mastered = self._introduce

    def start(self) -> None:
        OSKenApp.start(self)  # OFPHandler's would listen on every address

    def send_event_to_observers(self, event: Any, state: str | None = None) -> None:
        call, sessions = self._loop.call_soon_threadsafe, self._sessions
        message = getattr(event, "msg", None)
        datapath = message.datapath if message else event.datapath
        if message is None:
            if isinstance(event, ofp_event.EventOFPStateChange) and state == MAIN_DISPATCHER:
                call(sessions.connected, datapath)
        elif message.msg_type == ofp.OFPT_FEATURES_REPLY:
            self._features[datapath] = event
        elif _ours_alone(message):
            call(sessions.received, message)
            return
        elif message.msg_type in _SHARED:
            call(sessions.received, message)
        if datapath in self._introduced and (sessions.master or state == DEAD_DISPATCHER):
            super().send_event_to_observers(event, state)
        if state == DEAD_DISPATCHER:
            self._features.pop(datapath, None)
            self._introduced.discard(datapath)
            call(sessions.disconnected, datapath)

    def _introduce(self, datapath: Any) -> None:
        if (features := self._features.get(datapath)) is None:
            return
        connected = ofp_event.EventOFPStateChange(datapath)
        connected.state = MAIN_DISPATCHER
        super().send_event_to_observers(features, CONFIG_DISPATCHER)
        super().send_event_to_observers(connected, MAIN_DISPATCHER)
        super().send_event_to_observers(EventMastered(datapath), MAIN_DISPATCHER)
        self._introduced.add(datapath)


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


def _talk(connection: socket.socket, address: object, context: ssl.SSLContext | None) -> None:
    # A switch that fails its handshake, or is dropped, connects again by itself.
    with contextlib.suppress(OSError), connection:
        connection.settimeout(HANDSHAKE_S)
        secured = context.wrap_socket(connection, server_side=True) if context else connection
        controller.datapath_connection_factory(secured, address)


def _accept(listening: socket.socket, context: ssl.SSLContext | None) -> None:
    for app in AppManager.get_instance().applications.values():
        app.start()
    while True:
        with contextlib.suppress(ConnectionError):
            threading.Thread(target=_talk, args=(*listening.accept(), context)).start()


def start(
    sessions: Sessions,
    listening: socket.socket,
    context: ssl.SSLContext | None,
    others: Iterable[tuple[type, dict[str, object]]],
) -> None:
    """Serve switches until the process ends. `others` are apps, each with its arguments."""
    manager = AppManager.get_instance()
    manager.instantiate(ClusterApp, sessions, asyncio.get_running_loop())
    for app, arguments in others:
        manager.instantiate(app, **arguments)
    # os-ken cannot stop its threads. Those started from a daemon thread are daemons too.
    threading.Thread(target=_accept, args=(listening, context), daemon=True).start()
