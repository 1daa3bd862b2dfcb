# Fails on purpose. Nobody consumes, so a backlog builds up on the publisher's broker, and with
# no replication it goes down with that broker. Compare:
#
#   sudo brokerlab run no_replication.yaml
#   sudo brokerlab run no_replication.yaml --set cluster.replication=mirror
name: no-replication
topology: {kind: star, clients: 1, brokers: 2}
cluster: {replication: none}
workloads:
  - {kind: publisher, host: h1, queue: readings, rate: 500}
duration: 3s
faults:
  - {at: 2s, do: link-down, target: "broker-of:h1"}
