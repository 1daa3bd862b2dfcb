# A Ryu app alone in charge of the switch, with no broker. What it logs is in logs/c1.log.
#
#   sudo brokerlab run app.yaml
name: own-app
topology: {kind: star, clients: 2}
cluster: none
apps: [learning_switch.py]
workloads:
  - {kind: command, host: h1, run: [ping, -c, "3", -i, "0.2", -w, "10", h2]}
