# Strikes the leader 24 times, under 1,000 readings a second. Every gateway is in range of every
# sensor, since keepalived has one master for all. Both profiles take over after three heartbeats.
name: handover
topology: {kind: sensor-field, sensors: 10, gateways: 3, area: [60, 60], brokers: 1}
election:
  profile: coverage
  options: {heartbeat: 200ms}
workloads:
  - {kind: readings, rate: 100}
duration: 85s
faults:
  - {do: freeze, target: busiest-leader, for: 1.2s, at: 1s, within: 200ms, every: 10.5s, repeat: 8}
  - {do: blackhole, target: busiest-leader, for: 1.2s, at: 4.5s, within: 200ms, every: 10.5s, repeat: 8}
  - {do: link-down, target: busiest-leader, for: 1.2s, at: 8s, within: 200ms, every: 10.5s, repeat: 8}
