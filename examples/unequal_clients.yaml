# Heavy and light publishers arrive by turns, so round-robin sends all the heavy ones to one
# broker. `bandwidth` sees their traffic and evens it out. The result's `imbalance` is the busiest
# broker's client load over the mean.
#
#   sudo brokerlab sweep unequal_clients.yaml --vary cluster.policy=round-robin,bandwidth --seeds 3
name: unequal-clients
topology: {kind: star, clients: 2, brokers: 2}
cluster: {policy: bandwidth}
workloads:
  - kind: publisher
    host: h1
    queue: video
    connections: 4
    arrivals: 0.5
    rate: 40
    spread: 2
    size: 4KiB
  - kind: publisher
    host: h2
    queue: readings
    connections: 4
    arrivals: 0.5
    start: 1s
    rate: 20
    spread: 4
    size: 128
duration: 14s
