# Cuts the link of the publisher's broker under a light load.
#
#   sudo brokerlab run failover.yaml
#   sudo brokerlab run failover.yaml --set faults.0.do=kill
name: failover
topology:
  kind: star
  clients: 2
  brokers: 2
cluster:
  mode: sdc
  policy: primary
  replication: mirror
workloads:
  - {kind: publisher, host: h1, queue: readings, rate: 500, size: 256}
  - {kind: consumer, host: h2, queue: readings}
duration: 6s
faults:
  - {at: 3s, do: link-down, target: "broker-of:h1"}
expect: {lost: 0, outage: 1s}
