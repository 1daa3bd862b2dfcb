# Random faults, each on a cluster that is whole again, under steady traffic.
# `brokerlab bench rejoin` varies the policy, the number of brokers and the rate.
name: rejoin
topology: {kind: star, clients: 2, brokers: 2}
cluster: {policy: primary, probes: {max_rise: 500ms}}
workloads:
  - {kind: publisher, host: h1, rate: 500, size: 256}
  - {kind: consumer, host: h2}
duration: 54s
faults:
  - {at: 1s, within: 300ms, every: 2s, repeat: 25, for: 500ms, when: whole,
     do: [link-down, kill], target: ["broker-of:h1", "broker-of:h2", b1, b2]}
