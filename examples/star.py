"""Two brokers and two clients on one switch, with Mininet's prompt on them.

Run it with sudo. Things to try at the prompt:

    h1 ping -c 1 h2
    py lab.url
    py lab.inject("link-down", "b1")
    sh ovs-ofctl -O OpenFlow13 dump-flows s1
"""

import brokerlab

topology = brokerlab.star(clients=2, brokers=2)

with brokerlab.Lab(topology, policy="round-robin") as lab:
    print("Clients reach the cluster at", lab.url)
    print(lab.run("h1", ["ip", "-brief", "address"]).stdout)
    lab.prompt()
