# One line makes 25 kits of 25 s. Its broker is killed every 24 s, so at another step each time.
# `brokerlab bench factory` runs it with and without the faults, in both kinds of cluster.
name: factory
topology: {kind: star, clients: 2, brokers: 3}
cluster: {policy: primary}
workloads:
  - {kind: factory, kits: 25}
faults:
  - {at: 21s, within: 1s, every: 24s, repeat: 25, when: whole,
     do: kill, target: "broker-of:h1", for: 2s}
