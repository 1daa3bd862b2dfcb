"""A learning switch, written for Ryu. It runs here as it is."""

from ryu.base.app_manager import RyuApp
from ryu.controller import ofp_event
from ryu.controller.handler import CONFIG_DISPATCHER, MAIN_DISPATCHER, set_ev_cls
from ryu.lib.packet.ethernet import ethernet
from ryu.lib.packet.packet import Packet
from ryu.ofproto import ofproto_v1_3 as ofp
from ryu.ofproto import ofproto_v1_3_parser as parser


def install(switch, priority, action, **match):
    then = [parser.OFPInstructionActions(ofp.OFPIT_APPLY_ACTIONS, [action])]
    match = parser.OFPMatch(**match)
    switch.send_msg(parser.OFPFlowMod(switch, priority=priority, match=match, instructions=then))


class LearningSwitch(RyuApp):
    OFP_VERSIONS = (ofp.OFP_VERSION,)

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.ports = {}

    @set_ev_cls(ofp_event.EventOFPSwitchFeatures, CONFIG_DISPATCHER)
    def connected(self, event):
        ask_us = parser.OFPActionOutput(ofp.OFPP_CONTROLLER, ofp.OFPCML_NO_BUFFER)
        install(event.msg.datapath, 0, ask_us)

    @set_ev_cls(ofp_event.EventOFPPacketIn, MAIN_DISPATCHER)
    def packet_in(self, event):
        switch, came_by, data = event.msg.datapath, event.msg.match["in_port"], event.msg.data
        frame = Packet(data).get_protocol(ethernet)
        if self.ports.get((switch.id, frame.src)) != came_by:
            self.ports[switch.id, frame.src] = came_by
            self.logger.info("%s is on port %s of switch %s", frame.src, came_by, switch.id)
        onward = parser.OFPActionOutput(self.ports.get((switch.id, frame.dst), ofp.OFPP_FLOOD))
        if onward.port != ofp.OFPP_FLOOD:
            install(switch, 1, onward, in_port=came_by, eth_src=frame.src, eth_dst=frame.dst)
        switch.send_msg(parser.OFPPacketOut(switch, ofp.OFP_NO_BUFFER, came_by, [onward], data))
