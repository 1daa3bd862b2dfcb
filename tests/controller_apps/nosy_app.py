"""A Ryu app with the habits that are hardest to share a switch with."""

from ryu.base import app_manager
from ryu.controller import ofp_event
from ryu.controller.handler import CONFIG_DISPATCHER, MAIN_DISPATCHER, set_ev_cls
from ryu.lib import hub
from ryu.topology import api

STUCK_TYPE = 0x88B6


class Nosy(app_manager.RyuApp):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        hub.spawn(self.watch)
        hub.sleep(0.05)
        self.switches = []

    def watch(self):
        while True:
            for switch in self.switches:
                switch.send_msg(switch.ofproto_parser.OFPFlowStatsRequest(switch))
                switch.send_msg(switch.ofproto_parser.OFPEchoRequest(switch, b"nosy"))
            self.logger.info("links: %d", len(api.get_all_link(self)))
            hub.Event().wait(0.2)

    @set_ev_cls(ofp_event.EventOFPSwitchFeatures, CONFIG_DISPATCHER)
    def empty_the_switch(self, event):
        switch = event.msg.datapath
        ofp, parser = switch.ofproto, switch.ofproto_parser
        everywhere = {
            "table_id": ofp.OFPTT_ALL,
            "out_port": ofp.OFPP_ANY,
            "out_group": ofp.OFPG_ANY,
        }
        switch.send_msg(parser.OFPFlowMod(switch, command=ofp.OFPFC_DELETE, **everywhere))
        report = [parser.OFPActionOutput(ofp.OFPP_CONTROLLER, ofp.OFPCML_NO_BUFFER)]
        then = [parser.OFPInstructionActions(ofp.OFPIT_APPLY_ACTIONS, report)]
        for kind in (STUCK_TYPE, 0x88CC):
            match = parser.OFPMatch(eth_type=kind)
            switch.send_msg(parser.OFPFlowMod(switch, match=match, instructions=then))
        self.switches.append(switch)
        self.logger.info("greeted")

    @set_ev_cls(ofp_event.EventOFPFlowStatsReply, MAIN_DISPATCHER)
    def flows(self, event):
        self.logger.info("tables: %s", {flow.table_id for flow in event.msg.body})

    @set_ev_cls(ofp_event.EventOFPEchoReply, MAIN_DISPATCHER)
    def echo(self, event):
        self.logger.info("echo: %s", bytes(event.msg.data).decode())

    @set_ev_cls(ofp_event.EventOFPPacketIn, MAIN_DISPATCHER)
    def hang(self, event):
        if int.from_bytes(event.msg.data[12:14]) == STUCK_TYPE:
            self.logger.info("stuck")
            hub.Event().wait()
