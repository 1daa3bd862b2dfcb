version: 1
name: program
seed: 1
topology:
  kind: star
  links: {}
  shape: {}
  clients: 2
  brokers: 2
cluster:
  mode: sdc
  broker: rabbitmq
  policy: primary
  options: {}
  weights: {}
  replication: none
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
workloads:
- kind: command
  host: h1
  run:
  - python3
  - shop.py
  env: {}
  background: false
  start: 0s
faults:
- at: 2s
  do: link-down
  target: b1
  repeat: 1
  within: 0s
expect: {}
