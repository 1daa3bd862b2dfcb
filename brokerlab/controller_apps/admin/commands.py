"""The controller's end of the admin commands."""

import asyncio
import contextlib
from collections.abc import Callable

from brokerlab.controller_apps.admin.requests import TIMEOUT_S, BrokerStatus, Reply, Request
from brokerlab.controller_apps.cluster import Cluster
from brokerlab.controller_apps.switch_connections import SwitchConnections
from brokerlab.controller_apps.virtual_ip.probes import UNKNOWN
from brokerlab.formats import channel
from brokerlab.formats.control import Join
from brokerlab.formats.errors import BadInput
from brokerlab.formats.events.controller import AdminCommand, ControllerEvent

_POLL_S = 0.001


def _describe(join: Join | None) -> str:
    if join and join.donor:
        return f"copying {join.donor}"
    return f"merging {', '.join(join.merge)}" if join and join.merge else ""


def _broker_status(cluster: Cluster, name: str) -> BrokerStatus:
    record, status = cluster.members.records[name], cluster.members.watches[name].status
    probe, trouble = cluster.probes.get(name), cluster.health.troubles.get(name)
    if record.standing == "joining":
        why = _describe(record.join)
    elif record.drained:
        why = "drain"
    elif probe is None:
        why = "not found on any switch"
    elif trouble and trouble != UNKNOWN:
        why = trouble
    elif status and status.obstacle:
        why = status.obstacle
    elif record.standing == "out" and cluster.members.lacks_listener(name):
        why = "no listener"
    elif record.standing == "out" and status and status.copy_state == "stale":
        why = "stale"
    else:
        why = record.cause
    return BrokerStatus(
        name=name,
        address=record.address,
        weight=record.weight,
        standing="draining" if record.drained and record.standing != "out" else record.standing,
        why=why,
        switch=probe.site.place.dpid if probe else None,
        port=probe.site.place.port if probe else None,
        connections=cluster.connections.counts[name],
        bits_per_s=round(cluster.traffic[name].bits_per_s),
        bytes=cluster.traffic[name].total_bytes,
        lag_ms=status.lag_ms if status else None,
        spooled_bytes=status.spooled_bytes if status else None,
        in_sync=cluster.members.is_complete(name),
    )


class Admin:
    def __init__(
        self, name: str, switches: SwitchConnections, emit: Callable[[ControllerEvent], None]
    ) -> None:
        self._name = name
        self._switches = switches
        self._emit = emit

    def status(self, error: str = "") -> Reply:
        if (master := self._switches.master) is None:
            return Reply(controller=self._name, active=False, error=error)
        cluster = master.cluster
        records = cluster.members.records if cluster else {}
        return Reply(
            controller=self._name,
            active=True,
            error=error,
            switches=sum(switch.connected for switch in master.fabric.switches.values()),
            links=len(master.fabric.links),
            unreplicated=cluster.members.unreplicated() if cluster else [],
            brokers=[
                _broker_status(cluster, name)
                for name, record in records.items()
                if cluster and not record.removed
            ],
        )

    async def _carry_out(self, request: Request) -> None:
        master, now = self._switches.master, self._switches.now()
        if master is None or master.cluster is None or not master.fabric.switches:
            raise BadInput(f"{self._name} is not the master of any switch; ask the one that is")
        cluster, members, name = master.cluster, master.cluster.members, request.broker
        match request.command:
            case "drain":
                members.drain(name, request.grace, request.force, now)
            case "remove":
                members.remove(name, request.force, now)
            case "add":
                address = str(request.address) if request.address else None
                members.add(name, address, request.weight, now)
            case "promote":
                members.promote(name, now)
        self._emit(AdminCommand(request.command, name))
        self._switches.wake()
        # Until a switch has taken the change, a rival's claim would undo it.
        epoch, fabric = members.epoch, master.fabric
        while not (cluster.view and cluster.view.epoch >= epoch):
            await asyncio.sleep(_POLL_S)
            if self._switches.master is not master:
                raise BadInput(f"{self._name} was deposed during the command; ask the new master")
            if not any(map(fabric.reaches, fabric.switches)):
                return

    async def answer(self, request: Request) -> Reply:
        try:
            if request.command != "status":
                await self._carry_out(request)
        except BadInput as refusal:
            return self.status(str(refusal))
        return self.status()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError, ValueError, asyncio.CancelledError):
            line = await asyncio.wait_for(reader.readline(), TIMEOUT_S)
            writer.write(channel.encode(await self.answer(Request.model_validate_json(line))))
        writer.close()
