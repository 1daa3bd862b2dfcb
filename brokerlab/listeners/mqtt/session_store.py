"""What a listener keeps on disk of each persistent session.

The broker's database lacks the passwords, the MQTT versions and the shared subscriptions.
"""

import math
import time
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from brokerlab.listeners.durable_files import replace_file
from brokerlab.listeners.mqtt.sessions import Session
from brokerlab.listeners.mqtt.state import State
from brokerlab.protocols.mqtt.codec import Login, Subscription


class _Record(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


class _Session(_Record):
    login: tuple[bytes, bytes | None, bytes | None]
    version: int
    expiry_s: int
    ends_unix_s: float | None
    subscriptions: list[tuple[bytes, int, int]]
    groups: list[bytes] = []


class Stored(_Record):
    version: Literal[1] = 1
    sessions: list[_Session] = []
    others: list[bytes] = []
    """Clients whose delayed will the broker may still hold."""
    dollar_roots: set[bytes] = set()

    @property
    def clients(self) -> set[bytes]:
        return {*self.others, *(session.login[0] for session in self.sessions)}

    def restored(self, now: float) -> list[Session]:
        return [
            Session(
                Login(*each.login),
                each.version,
                each.expiry_s,
                left_at=-math.inf,
                ends_at=each.ends_unix_s - time.time() + now if each.ends_unix_s else math.inf,
                subscriptions={fields[0]: Subscription(*fields) for fields in each.subscriptions},
                groups=set(each.groups),
            )
            for each in self.sessions
        ]


def load(path: Path) -> Stored:
    return Stored.model_validate_json(path.read_bytes()) if path.exists() else Stored()


def save(path: Path, state: State) -> None:
    """It holds passwords, so only its owner may read it."""
    sessions = [
        _Session(
            login=each.login,
            version=each.version,
            expiry_s=each.expiry_s,
            ends_unix_s=each.ends_at - state.now + time.time() if each.ends_at < math.inf else None,
            subscriptions=list(each.subscriptions.values()),
            groups=sorted(each.groups),
        )
        for each in state.sessions.values()
        if each.expiry_s
    ]
    connects = (connection.connect for connection in state.connections.values())
    others = [each.login.client for each in connects if each and each.will_delay_s]
    others += state.wills.waiting
    stored = Stored(sessions=sessions, others=others, dollar_roots=state.dollar_roots)
    replace_file(path, stored.model_dump_json().encode())
