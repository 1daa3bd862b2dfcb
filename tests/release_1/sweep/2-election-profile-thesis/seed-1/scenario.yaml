version: 1
name: sweep
seed: 1
topology:
  kind: sensor-field
  links: {}
  shape: {}
  sensors: 4
  gateways: 2
  range: 100.0
  area:
  - 60.0
  - 60.0
  brokers: 2
  clients: 1
cluster:
  mode: sdc
  broker: rabbitmq
  policy: primary
  options: {}
  weights: {}
  replication: mirror
  controllers: 1
  probes:
    interval: 0.01s
    silent_after: 0.045s
    frozen_after: 0.3s
    link_silent_after: 0.25s
    rise: 0.5s
    max_rise: 30s
  tuning: tuned
  queue_type: quorum
  config: {}
  plugins: []
election:
  profile: thesis
  options:
    wait: 0.5s
    heartbeat: 0.2s
    checks: 3
    beacon: 0.5s
    deviation: 0.2
    candidacy: 10
  engine: simulated
workloads: []
duration: 2s
faults:
- at: 0.5s
  do: kill
  target: busiest-leader
  repeat: 1
  within: 0s
expect: {}
