"""A client for the management API of the local broker."""

import asyncio
import base64
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

import msgspec

from brokerlab.formats.listener_config import Login
from brokerlab.listeners.amqp.definitions import Binding
from brokerlab.listeners.amqp.listing import (
    Export,
    ListedBinding,
    ListedQueue,
    Listing,
    Policy,
)
from brokerlab.listeners.replica import Diverged
from brokerlab.protocols.amqp.events import Queue

TIMEOUT_S = 30.0
LISTING_ATTEMPTS, LISTING_RETRY_S = 100, 0.1
_NO_STATISTICS = "?disable_stats=true"
_TOTALS = _NO_STATISTICS + "&enable_queue_totals=true"

T = TypeVar("T")


class _Alarm(msgspec.Struct):
    resource: str = "resource"


class _Alarms(msgspec.Struct):
    alarms: list[_Alarm] = []


def _path(*parts: str | bytes) -> str:
    return "/".join(quote(part, safe="") for part in parts)


class Management:
    """Every method raises Diverged if the broker does not do as it is asked."""

    def __init__(self, url: str, login: Login) -> None:
        self._url = urlsplit(url)
        self._user = login.user
        self._secret = base64.b64encode(f"{login.user}:{login.password}".encode()).decode()

    async def _request(
        self, method: str, path: str, body: object = None, excused: int = 0
    ) -> bytes:
        url, content = self._url, b"" if body is None else msgspec.json.encode(body)
        head = (
            f"{method} {url.path.rstrip('/')}/api/{path} HTTP/1.0\r\nhost: {url.netloc}\r\n"
            f"authorization: Basic {self._secret}\r\ncontent-type: application/json\r\n"
            f"content-length: {len(content)}\r\n\r\n"
        )
        tls = url.scheme == "https"
        try:
            async with asyncio.timeout(TIMEOUT_S):
                port = url.port or (443 if tls else 80)
                reader, writer = await asyncio.open_connection(url.hostname, port, ssl=tls or None)
                try:
                    writer.write(head.encode() + content)
                    response = await reader.read()
                finally:
                    writer.close()
            status = int(response[9:12])
        except (OSError, ValueError) as error:
            raise Diverged(
                f"it cannot reach its broker's management API at {url.geturl()} "
                f"({str(error) or 'no answer'}); is the plugin rabbitmq_management enabled?"
            ) from None
        answer = response.partition(b"\r\n\r\n")[2]
        if status == HTTPStatus.UNAUTHORIZED:
            raise Diverged(
                f"its broker's management API refuses the user {self._user!r}, which needs its "
                "password and the tags `administrator` and `impersonator`"
            )
        if status >= HTTPStatus.MULTIPLE_CHOICES and status != excused:
            said = answer[:200].decode(errors="replace")
            raise Diverged(f"its broker answered {method} /api/{path} with {status} {said}")
        return answer

    async def _get(self, path: str, kind: type[T], excused: int = 0) -> T:
        answer = await self._request("GET", path, excused=excused)
        try:
            return msgspec.json.decode(answer, type=kind)
        except msgspec.DecodeError as error:
            raise Diverged(f"its broker's answer to /api/{path} is unreadable: {error}") from None

    async def export(self) -> Export:
        return await self._get("definitions" + _NO_STATISTICS, Export)

    async def queues(self) -> list[ListedQueue]:
        """Unlike a passive declare, this does not keep an idle queue from expiring."""
        return await self._get("queues" + _TOTALS, list[ListedQueue])

    async def listing(self) -> Listing:
        """A broker that is starting takes clients for a moment before it lists its queues."""
        for _ in range(LISTING_ATTEMPTS):
            export, queues = await self.export(), await self.queues()
            if queues or not export.queues:
                return Listing(export, queues)
            await asyncio.sleep(LISTING_RETRY_S)
        raise Diverged("its broker has queues and lists none, as it does while it starts")

    async def queue_type(self, queue: Queue) -> str | None:
        """None if there is no such queue."""
        path = _path("queues", *queue) + _NO_STATISTICS
        found = await self._get(path, dict[str, Any], HTTPStatus.NOT_FOUND)
        return found.get("type")

    async def totals(self, queue: Queue) -> tuple[int, int]:
        """A queue's ready and unacknowledged messages. Zero where it does not say."""
        path = _path("queues", *queue) + _TOTALS
        found = await self._get(path, dict[str, Any], HTTPStatus.NOT_FOUND)
        return found.get("messages_ready") or 0, found.get("messages_unacknowledged") or 0

    async def alarms(self) -> list[str]:
        """The resources that the broker has run out of, such as `memory` and `disk`."""
        found = await self._get(
            "health/checks/local-alarms", _Alarms, HTTPStatus.SERVICE_UNAVAILABLE
        )
        return sorted({alarm.resource for alarm in found.alarms})

    async def open_vhost(self, vhost: bytes) -> None:
        """Create a vhost if it is missing, and give the listener's account full rights on it."""
        known = await self._get("vhosts" + _NO_STATISTICS, list[dict[str, Any]])
        if not any(one["name"].encode() == vhost for one in known):
            await self._request("PUT", _path("vhosts", vhost), {})
        rights = dict.fromkeys(("configure", "write", "read"), ".*")
        await self._request("PUT", _path("permissions", vhost, self._user), rights)

    async def replace_policies(self, present: list[Policy], wanted: list[Policy]) -> None:
        def path(policy: Policy) -> str:
            kind = "operator-policies" if policy.is_operators else "policies"
            return _path(kind, policy.vhost, policy.name)

        kept = set(map(path, wanted))
        for policy in present:
            if path(policy) not in kept:
                await self._request("DELETE", path(policy), excused=HTTPStatus.NOT_FOUND)
        for policy in wanted:
            if policy not in present:
                await self.open_vhost(policy.vhost.encode())
                await self._request("PUT", path(policy), policy.as_request())

    async def unbind(self, binding: Binding) -> None:
        """Remove a binding, whatever the types in which its arguments were written."""
        kind = "q" if binding.to_queue else "e"
        path = _path("bindings", binding.vhost, "e", binding.source, kind, binding.destination)
        for listed in await self._get(path, list[ListedBinding]):
            if listed.binding().identity() == binding.identity():
                target = f"{path}/{_path(listed.properties_key)}"
                await self._request("DELETE", target, excused=HTTPStatus.NOT_FOUND)
