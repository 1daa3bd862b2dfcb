"""Brokers whose listeners replicate over a second switch, with Mininet's prompt on them.

Run it with sudo. Things to try at the prompt:

    net
    b1 ping -c 1 172.16.0.2
    inject kill b1
    brokers
    heal
"""

import brokerlab

topology = brokerlab.two_switch(clients=2, brokers=2)

try:
    with brokerlab.Lab(topology, replication="forward", progress=print) as lab:
        fault = lab.inject("link-down", "h2-s1")
        print(
            "Lost with h2's link down:",
            lab.mininet.ping([lab.mininet["h1"], lab.mininet["h2"]], "1"),
        )
        fault.heal()
        lab.prompt()
except brokerlab.BrokerlabError as error:
    raise SystemExit(error) from None
