version: 1
name: cluster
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
workloads:
- kind: publisher
  host: h1
  queue: readings
  connections: 1
  start: 0s
  qos: 1
  rate: 50.0
  spread: 1.0
  size: 256
  window: 100
- kind: consumer
  host: h2
  queue: readings
  connections: 1
  start: 0s
  qos: 1
  prefetch: 100
duration: 1.5s
faults:
- at: 0.7s
  do: link-down
  target: b1
  repeat: 1
  within: 0s
expect:
  lost: 0
  unexpected: 0
