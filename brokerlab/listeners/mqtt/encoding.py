"""What MQTT listeners send each other, as MessagePack."""

from dataclasses import replace
from typing import TypeVar

import msgspec

from brokerlab.listeners.mqtt.operations import Message
from brokerlab.listeners.mqtt.planner import Connection, State
from brokerlab.listeners.replica import Diverged

T = TypeVar("T")

encode = msgspec.msgpack.encode


def decode(data: bytes, kind: type[T]) -> T:
    try:
        return msgspec.msgpack.decode(data, type=kind)
    except msgspec.DecodeError as error:
        raise Diverged(f"it cannot read what a peer sent: {error}") from None


def encode_state(state: State) -> bytes:
    """Stream ids take 80 bits, which MessagePack's integers cannot hold."""
    connections = [
        (str(stream), each.session is not None, replace(each, session=None))
        for stream, each in state.connections.items()
    ]
    sessions = {client: replace(each, holder=None) for client, each in state.sessions.items()}
    return encode((replace(state, connections={}, sessions=sessions), connections))


def decode_state(data: bytes) -> State:
    state, connections = decode(data, tuple[State, list[tuple[str, bool, Connection]]])
    messages: dict[int, Message] = {}
    for stream, has_session, connection in connections:
        state.connections[int(stream)] = connection
        if has_session and connection.connect:
            connection.session = state.sessions[connection.connect.login.client]
            connection.session.holder = int(stream)
        messages |= {each.serial: each for each in connection.unanswered.values()}
    for session in state.sessions.values():
        for alike in session.owed.values():
            alike[:] = [messages.setdefault(each.serial, each) for each in alike]
    return state
