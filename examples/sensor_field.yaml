# Sensors elect their leaders and publish through them. Then the busiest leader loses its link.
#   sudo brokerlab run examples/sensor_field.yaml
#   brokerlab run examples/sensor_field.yaml --set engine=simulated
name: sensor-field
topology:
  kind: sensor-field
  sensors: 40
  gateways: 8
  range: 100
  area: [300, 200]
election: {profile: coverage}
workloads:
  - {kind: readings, rate: 5}
  - {kind: consumer, host: h1}
duration: 6s
faults:
  - {at: 2s, do: link-down, target: busiest-leader}
expect: {orphans: 0}
