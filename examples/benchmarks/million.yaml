# A long run through a cluster where every message is replayed and settled on a copy: publisher
# and consumer are on different brokers. `brokerlab bench million` sets the rate and the duration.
name: million
topology: {kind: star, clients: 2, brokers: 2}
cluster: {policy: round-robin}
workloads:
  - {kind: publisher, host: h1, rate: 4000, size: 256, window: 1000}
  - {kind: consumer, host: h2, prefetch: 1000}
duration: 255s
