# Five publishers under the policy in fill_first.py: three land on b1 and two on b2.
#
#   sudo brokerlab run policy.yaml
name: own-policy
topology: {kind: star, clients: 1, brokers: 2}
cluster:
  policy: fill_first.py:FillFirst
  options: {limit: 3}
workloads:
  - {kind: publisher, host: h1, connections: 5, rate: 20}
duration: 2s
