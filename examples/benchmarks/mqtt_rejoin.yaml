# Random faults of Mosquitto brokers, each on a cluster that is whole again. One publisher and one
# persistent subscriber use QoS 1, and another pair QoS 2. A third topic's subscriber stays away
# until the end, so all of its messages pass through every rejoin.
# `brokerlab bench mqtt-rejoin` varies the policy and the number of brokers.
name: mqtt-rejoin
topology: {kind: star, clients: 2, brokers: 2}
cluster: {broker: mosquitto, policy: primary, probes: {max_rise: 500ms}}
workloads:
  - {kind: publisher, host: h1, queue: qos1, qos: 1, rate: 500}
  - {kind: consumer, host: h2, queue: qos1, qos: 1}
  - {kind: publisher, host: h1, queue: qos2, qos: 2, rate: 500}
  - {kind: consumer, host: h2, queue: qos2, qos: 2}
  - {kind: publisher, host: h1, queue: away, qos: 2, rate: 50}
duration: 54s
faults:
  - {at: 1s, within: 300ms, every: 2s, repeat: 25, for: 500ms, when: whole,
     do: [link-down, kill], target: ["broker-of:h1", "broker-of:h2", b1, b2]}
expect: {lost: 0}
