# One publisher and one consumer on a durable queue, with confirms and acks.
# The result's `load.sustained` says whether the cluster kept up with the rate.
# `brokerlab bench throughput` tries this load at many rates, on several clusters.
name: throughput
topology: {kind: star, clients: 2, brokers: 3}
cluster: {policy: primary}
workloads:
  - {kind: publisher, host: h1, rate: 1000, size: 256, window: 1000}
  - {kind: consumer, host: h2, prefetch: 1000}
duration: 60s
