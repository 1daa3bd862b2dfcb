"""RabbitMQ definitions files: checking a user's, and adding the lab's own login to it."""

import base64
import hashlib
import json
import secrets
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    FailFast,
    ValidationError,
    model_validator,
)

from brokerlab.formats.documents import explain
from brokerlab.formats.files import read_bounded

MAX_FILE_BYTES = 16 << 20
MAX_OBJECTS = 500_000
USER = "brokerlab"
# An export names the cluster that it came from, and every broker here has a name of its own.
_IDENTITY = ("cluster_name", "internal_cluster_id")
_WHOLE_NUMBERS = (
    *("x-message-ttl", "x-expires", "x-max-length", "x-max-length-bytes", "x-max-priority"),
    *("x-delivery-limit", "x-quorum-initial-group-size"),
)


@dataclass(frozen=True)
class Login:
    user: str = USER
    password: str = field(default_factory=lambda: secrets.token_hex(16), repr=False)


class _Entry(BaseModel):
    model_config = ConfigDict(extra="allow")


class _Named(_Entry):
    name: str


class _InVhost(_Entry):
    vhost: str


class _NamedInVhost(_Named, _InVhost):
    pass


class _Policy(_NamedInVhost):
    definition: dict[str, Any]
    priority: int = 0


class _Queue(_NamedInVhost):
    arguments: Annotated[dict[str, Any], BeforeValidator(lambda given: given or {})] = {}

    @model_validator(mode="after")
    def _can_be_declared(self) -> Self:
        for key in _WHOLE_NUMBERS:
            if type(self.arguments.get(key, 0)) is not int:
                raise ValueError(f"`{key}` must be a whole number, with no quotes and no point")
        # An import skips such a queue, and says nothing.
        extra, kind = self.model_extra or {}, self.arguments.get("x-queue-type")
        is_lasting = extra.get("durable", True) and not extra.get("auto_delete")
        if kind in ("quorum", "stream") and not is_lasting:
            raise ValueError(f"a {kind} queue must be `durable`, and cannot be `auto_delete`")
        return self


class _Permission(_InVhost):
    user: str
    configure: str
    write: str
    read: str


class Definitions(_Entry):
    """As much of the file as must be right for a broker to boot. The rest passes through."""

    users: Annotated[list[_Named], FailFast()] = []
    vhosts: Annotated[list[_Named], FailFast()] = []
    permissions: Annotated[list[_Permission], FailFast()] = []
    global_parameters: Annotated[list[_Named], FailFast()] = []
    policies: Annotated[list[_Policy], FailFast()] = []
    exchanges: Annotated[list[_NamedInVhost], FailFast()] = []
    queues: Annotated[list[_Queue], FailFast()] = []
    bindings: Annotated[list[_InVhost], FailFast()] = []

    @property
    def vhost_names(self) -> list[str]:
        return list(dict.fromkeys(["/", *(vhost.name for vhost in self.vhosts)]))

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.model_fields_set & set(Definitions.model_fields) and self.model_extra:
            raise ValueError("it has none of the keys `users`, `vhosts`, `queues` and the like")
        users = {user.name for user in self.users}
        if USER in users:
            raise ValueError(f"users: the name {USER!r} is the lab's own; choose another")
        vhosts = set(self.vhost_names)
        for key in ("permissions", "policies", "exchanges", "queues", "bindings"):
            for number, entry in enumerate(getattr(self, key)):
                if entry.vhost not in vhosts:
                    raise ValueError(f"{key}.{number}: {entry.vhost!r} is not in `vhosts`")
        for number, permission in enumerate(self.permissions):
            if permission.user not in users:
                raise ValueError(f"permissions.{number}: {permission.user!r} is not in `users`")
        return self


def read(path: Path) -> Definitions:
    """Raises ValueError with the file, the place and the cause."""
    source = read_bounded(path, MAX_FILE_BYTES)
    if source.count(b"{") + source.count(b"[") > MAX_OBJECTS:
        raise ValueError(f"{path}: has more than {MAX_OBJECTS:,} objects and lists, the limit")
    try:
        return Definitions.model_validate(json.loads(source, object_pairs_hook=_once_each))
    except json.JSONDecodeError as error:
        cause = f"not valid JSON at column {error.colno}: {error.msg}"
        raise ValueError(f"{path}:{error.lineno}: {cause}") from None
    except (UnicodeDecodeError, RecursionError) as error:
        raise ValueError(f"{path}: not JSON in UTF-8 or UTF-16: {error}") from None
    except ValidationError as failure:
        place, cause = explain(failure.errors()[0])
        keys = ".".join(map(str, place))
        raise ValueError(": ".join(filter(None, [str(path), keys, cause]))) from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} is given twice")
    return mapping


def for_lab(
    theirs: Definitions, login: Login, *, queue_type: str | None = None, mirrored: bool = False
) -> dict[str, Any]:
    """Their definitions, plus an administrator with full rights on every vhost."""
    ours = theirs.model_dump()
    salt = secrets.token_bytes(4)
    digest = base64.b64encode(salt + hashlib.sha256(salt + login.password.encode()).digest())
    ours["users"].append(
        {
            "name": login.user,
            "password_hash": digest.decode(),
            "hashing_algorithm": "rabbit_password_hashing_sha256",
            "tags": ["administrator", "impersonator"],
        }
    )
    ours["global_parameters"] = [p for p in ours["global_parameters"] if p["name"] not in _IDENTITY]
    vhosts = {name: {"name": name} for name in theirs.vhost_names}
    vhosts |= {vhost["name"]: vhost for vhost in ours["vhosts"]}
    ours["vhosts"] = [_with_queue_type(vhost, queue_type) for vhost in vhosts.values()]
    for name in vhosts:
        rights = dict.fromkeys(("configure", "write", "read"), ".*")
        ours["permissions"].append({"user": login.user, "vhost": name, **rights})
    if queue_type:
        ours["queues"] = [_typed(queue, queue_type) for queue in ours["queues"]]
    if mirrored:
        ours["policies"] = _mirroring(ours["policies"], vhosts)
    return ours


def without_queues(loaded: Mapping[str, Any]) -> dict[str, Any]:
    """What a node can import before its cluster has formed. A shovel, too, declares queues."""
    return {**loaded, **{key: [] for key in ("queues", "bindings", "parameters") if key in loaded}}


def _typed(queue: dict[str, Any], queue_type: str) -> dict[str, Any]:
    """The queue with the type that a client's declaration would get. 3.10 imports it as classic."""
    if not queue.get("durable", True) or queue.get("auto_delete") or queue.get("exclusive"):
        return queue
    return queue | {"arguments": {"x-queue-type": queue_type, **queue["arguments"]}}


def _mirroring(policies: list[dict[str, Any]], vhosts: Iterable[str]) -> list[dict[str, Any]]:
    """These policies, and more that mirror every classic queue.

    Only one policy applies to a queue, so each of theirs gets a mirroring twin just above it. The
    original stays for exchanges and for quorum queues, which take no mirroring policy.
    """
    rule = {"ha-mode": "all", "ha-sync-mode": "automatic"}
    lowest = min((2 * policy["priority"] for policy in policies), default=0)
    fallback = {"name": "mirror-all", "pattern": ".*", "apply-to": "queues", "definition": rule}
    result = [{"vhost": vhost, **fallback, "priority": lowest - 1} for vhost in vhosts]
    for policy in policies:
        priority, definition = 2 * policy["priority"], policy["definition"]
        result.append(policy | {"priority": priority})
        if "ha-mode" not in definition and policy.get("apply-to") != "exchanges":
            twin = {"name": f"{policy['name']}-mirrored", "definition": definition | rule}
            result.append(policy | twin | {"apply-to": "queues", "priority": priority + 1})
    return result


def _with_queue_type(vhost: dict[str, Any], queue_type: str | None) -> dict[str, Any]:
    if not queue_type:
        return vhost
    # Releases differ in which of the two places they read.
    setting = {"default_queue_type": queue_type}
    return vhost | setting | {"metadata": (vhost.get("metadata") or {}) | setting}
