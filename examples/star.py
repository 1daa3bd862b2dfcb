"""Two brokers and two clients on one switch, with Mininet's prompt on them.

Run it with sudo. Things to try at the prompt:

    h1 ping -c 1 h2
    h1 echo $BROKERLAB_URL
    inject link-down b1
    brokers
    heal
    flows
"""

import brokerlab

topology = brokerlab.star(clients=2, brokers=2)

try:
    with brokerlab.Lab(topology, policy="round-robin", progress=print) as lab:
        print(lab.run("h1", ["ping", "-c", "1", "b1"]).stdout)
        print("Serving at", lab.address, "are", lab.serving())
        lab.prompt()
except brokerlab.BrokerlabError as error:
    raise SystemExit(error) from None
