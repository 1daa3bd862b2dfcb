# Ten times over, strikes the Mosquitto broker that holds a publisher and a persistent subscriber.
# With `cluster.mode=haproxy` the two brokers are bridged, behind a tuned HAProxy.
# `brokerlab bench mqtt` varies the cluster and the kind of fault.
name: mqtt
topology: {kind: star, clients: 2, brokers: 2}
cluster: {broker: mosquitto, probes: {max_rise: 500ms}}
workloads:
  - {kind: publisher, host: h1, rate: 200, size: 256, window: 1000}
  - {kind: consumer, host: h2, prefetch: 1000}
duration: 26s
faults:
  - {at: 1s, within: 250ms, every: 2.5s, repeat: 10, for: 1s, when: whole,
     do: link-down, target: "broker-of:h1"}
