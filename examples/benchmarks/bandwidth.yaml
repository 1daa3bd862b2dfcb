# Twelve publishers of unequal rates arrive one by one.
# `brokerlab bench bandwidth` varies the policy, the replication and the kind of cluster.
name: bandwidth
topology: {kind: star, clients: 3, brokers: 3}
cluster: {policy: round-robin}
workloads:
  - {kind: publisher, hosts: [h1, h2, h3], connections: 4, arrivals: 1.5,
     rate: 20, spread: 30, size: 4KiB}
duration: 14s
