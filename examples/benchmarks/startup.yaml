# The smallest run with a cluster: `brokerlab bench startup` times it from the command to time zero.
name: startup
topology: {kind: star, clients: 2, brokers: 2}
workloads:
  - {kind: publisher, host: h1}
  - {kind: consumer, host: h2}
duration: 200ms
