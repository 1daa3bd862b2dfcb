# The footprint ledger in a lab, on three mirrored brokers. `brokerlab bench footprint` runs it
# with 4, 7 and 10 delegates, and then with the speaker, each authority and a broker killed.
name: footprint
topology: {kind: star, clients: 1, brokers: 3}
cluster: {broker: mosquitto}
footprint: {delegates: 4}
workloads:
  - {kind: trade, producers: 20, consumers: 200, rate: 200}
duration: 20s
