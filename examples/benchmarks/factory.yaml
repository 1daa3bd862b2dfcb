# Five kits of 25 s each, with the supervisor's broker killed once in each.
# `brokerlab bench factory` runs it with and without the faults, in both kinds of cluster.
name: factory
topology: {kind: star, clients: 10, brokers: 3}
cluster: {policy: primary}
workloads:
  - {kind: factory, kits: 5}
faults:
  - {at: 5s, within: 10s, every: 25s, repeat: 5, when: whole,
     do: kill, target: "broker-of:h1", for: 2s}
