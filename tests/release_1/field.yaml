topology: {kind: sensor-field, sensors: 4, gateways: 2, area: [60, 60], brokers: 1}
cluster: {broker: mosquitto}
election: {profile: coverage, engine: emulated, options: {heartbeat: 100ms}}
workloads:
  - {kind: readings, rate: 2}
  - {kind: consumer, host: h1}
duration: 3s
faults:
  - {at: 1s, do: kill, target: busiest-leader}
expect: {orphans: 0}
