# Two plain Mosquitto brokers behind one address. The one that holds the clients loses its link and
# comes back; then the other is killed. The subscriber keeps its session, and misses nothing.
name: mqtt
topology: {kind: star, clients: 2, brokers: 2}
cluster: {broker: mosquitto}
workloads:
  - {kind: publisher, host: h1, queue: plant/readings, rate: 500}
  - {kind: consumer, host: h2, queue: plant/readings}
duration: 8s
faults:
  - {at: 2s, do: link-down, target: "broker-of:h2", for: 1s}
  - {at: 6s, do: kill, target: "broker-of:h2", when: whole}
expect: {lost: 0}
