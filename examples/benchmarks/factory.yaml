# Five lines, 5 s apart, each make five kits of 25 s. Their broker is killed once in every kit.
# `brokerlab bench factory` runs it with and without the faults, in both kinds of cluster.
name: factory
topology: {kind: star, clients: 2, brokers: 3}
cluster: {policy: primary}
workloads:
  - {kind: factory, kits: 5}
  - {kind: factory, kits: 5, start: 5s}
  - {kind: factory, kits: 5, start: 10s}
  - {kind: factory, kits: 5, start: 15s}
  - {kind: factory, kits: 5, start: 20s}
faults:
  - {at: 21s, within: 3s, every: 25s, repeat: 5, when: whole,
     do: kill, target: "broker-of:h1", for: 2s}
