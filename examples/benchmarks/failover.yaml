# Twenty times over, strikes the broker that holds both clients and, in a RabbitMQ cluster, the
# queue's leader. `when` waits for the cluster to be whole again and moves the leader there.
# `brokerlab bench failover` varies the cluster, the kind of fault and how long it lasts.
name: failover
topology: {kind: star, clients: 2, brokers: 3}
cluster: {policy: primary}
workloads:
  - {kind: publisher, host: h1, rate: 200, size: 256}
  - {kind: consumer, host: h2}
duration: 180s
faults:
  - {at: 2s, within: 250ms, every: 8.5s, repeat: 20, when: leader,
     do: link-down, target: "broker-of:h1", for: 7s}
