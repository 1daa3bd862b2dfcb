topology: {kind: sensor-field, sensors: 4, gateways: 2, area: [60, 60]}
election: {engine: simulated}
duration: 2s
faults:
  - {at: 500ms, do: kill, target: busiest-leader}
