# A field runs on its batteries until they are spent. It needs no root.
#   brokerlab run examples/lifetime.yaml
#   brokerlab sweep examples/lifetime.yaml --vary election.profile=coverage,thesis,leach --seeds 6
name: lifetime
topology:
  kind: sensor-field
  sensors: 50
  gateways: 5
  area: [150, 150]
  energy: {battery: 100mJ, gateway_battery: mains}
cluster: none
engine: simulated
election: {profile: leach}
workloads:
  - {kind: readings, rate: 1, size: 250}
duration: 400s
