# Eight times over, kills the active controller under load, and two seconds later strikes the
# broker that holds the clients. `brokerlab bench takeover` runs it.
name: takeover
topology: {kind: star, clients: 2, brokers: 3}
cluster: {controllers: 2}
workloads:
  - {kind: publisher, host: h1, connections: 4, rate: 250}
  - {kind: consumer, host: h2}
duration: 98s
faults:
  - {at: 2s, every: 12s, repeat: 8, do: kill, target: active-controller, for: 4s}
  - {at: 4s, every: 24s, repeat: 4, do: link-down, target: "broker-of:h1", for: 1s}
  - {at: 16s, every: 24s, repeat: 4, do: blackhole, target: "broker-of:h1", for: 1s}
