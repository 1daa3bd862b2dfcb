"""Answers to `ryu.app.simple_switch_13`: the learning switch that many apps extend.

Subclasses rely on its names, and on its rules having priority 1 and these three match fields.
"""

from typing import Any, ClassVar

from os_ken.base.app_manager import OSKenApp
from os_ken.controller import ofp_event
from os_ken.controller.handler import CONFIG_DISPATCHER, MAIN_DISPATCHER, set_ev_cls
from os_ken.lib.packet import ether_types, ethernet
from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as parser


class SimpleSwitch13(OSKenApp):  # type: ignore[misc]
    OFP_VERSIONS: ClassVar = [ofp.OFP_VERSION]

    def __init__(self, *arguments: object, **contexts: object) -> None:
        super().__init__(*arguments, **contexts)
        self.mac_to_port: dict[int, dict[str, int]] = {}
        """For each datapath id, the port of each address."""

    def add_flow(
        self, datapath: Any, priority: int, match: Any, actions: Any, buffer_id: int | None = None
    ) -> None:
        rule = parser.OFPFlowMod(
            datapath,
            priority=priority,
            buffer_id=buffer_id or ofp.OFP_NO_BUFFER,
            match=match,
            instructions=[parser.OFPInstructionActions(ofp.OFPIT_APPLY_ACTIONS, actions)],
        )
        datapath.send_msg(rule)

    @set_ev_cls(ofp_event.EventOFPSwitchFeatures, CONFIG_DISPATCHER)  # type: ignore[untyped-decorator]
    def switch_features_handler(self, ev: Any) -> None:
        to_controller = parser.OFPActionOutput(ofp.OFPP_CONTROLLER, ofp.OFPCML_NO_BUFFER)
        self.add_flow(ev.msg.datapath, 0, parser.OFPMatch(), [to_controller])

    @set_ev_cls(ofp_event.EventOFPPacketIn, MAIN_DISPATCHER)  # type: ignore[untyped-decorator]
    def _packet_in_handler(self, ev: Any) -> None:
        switch, data, arrival = ev.msg.datapath, ev.msg.data, ev.msg.match["in_port"]
        frame = ethernet.ethernet.parser(data)[0]
        if frame.ethertype == ether_types.ETH_TYPE_LLDP:
            return
        ports = self.mac_to_port.setdefault(switch.id, {})
        ports[frame.src] = arrival
        onward = [parser.OFPActionOutput(ports.get(frame.dst, ofp.OFPP_FLOOD))]
        if frame.dst in ports:
            match = parser.OFPMatch(in_port=arrival, eth_src=frame.src, eth_dst=frame.dst)
            self.add_flow(switch, 1, match, onward)
        switch.send_msg(parser.OFPPacketOut(switch, ofp.OFP_NO_BUFFER, arrival, onward, data))
