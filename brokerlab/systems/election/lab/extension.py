"""What a sensor field adds to a lab: its radio, the handover app, and leaders as fault targets."""

from collections import Counter
from collections.abc import Callable, Mapping

from brokerlab.formats.errors import BadInput
from brokerlab.nodes.orders import DRAIN
from brokerlab.systems.election.field_log import FieldLog
from brokerlab.systems.election.lab import radio_rules
from brokerlab.testbed.components.component import Component
from brokerlab.testbed.context import Context
from brokerlab.testbed.extension import Extension, Selector, Undo
from brokerlab.testbed.faults.kinds import end_programs
from brokerlab.topologies.sensor_field import layout_of
from brokerlab.topologies.topology import Topology


def _show_leaders(context: Context, line: str) -> None:
    """Show each leader of a sensor field, and how many sensors follow it."""
    log = FieldLog(context.journal)
    if not log.election:
        raise BadInput("this lab has held no election")
    leaders = log.trace().leaders()
    for leader, sensors in Counter(leaders.values()).most_common():
        print(leader or "(none)", sensors)


class FieldExtension(Extension):
    """Adds no component to a lab whose topology is not a sensor field."""

    selectors: Mapping[str, Selector] = {
        "leader-of": Selector(
            ("sensor", "shared-sensor"),
            "gateway",
            lambda context, sensor: FieldLog(context.journal).trace().leaders().get(sensor),
            "a sensor field",
            lambda topology, cluster: bool(layout_of(topology)),
        ),
        "busiest-leader": Selector(
            (),
            "gateway",
            lambda context, _: FieldLog(context.journal).trace().busiest_leader(),
            "a sensor field",
            lambda topology, cluster: bool(layout_of(topology)),
        ),
    }
    faults: Mapping[tuple[str, str], Callable[[Context, str], Undo]] = {
        ("drain", "gateway"): lambda context, gateway: end_programs(context, gateway, DRAIN)
    }
    prompt_commands: Mapping[str, Callable[[Context, str], None]] = {"leaders": _show_leaders}

    def controller_settings(self, topology: Topology) -> dict[str, object]:
        if not layout_of(topology):
            return {}
        return {
            "handover": radio_rules.handover_config(topology),
            "ignore_ports": radio_rules.sensor_ports(topology),
        }

    def components(self, context: Context) -> list[Component]:
        return [radio_rules.FieldRadio(context)] if layout_of(context.topology) else []
