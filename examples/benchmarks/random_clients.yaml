# Twelve publishers arrive one by one, with rates that the seed draws from a hundredfold range.
# Unlike unequal_clients.yaml, their order is not made to defeat round-robin.
name: random-clients
topology: {kind: star, clients: 2, brokers: 3}
workloads:
  - {kind: publisher, hosts: [h1, h2], connections: 6, arrivals: 1, rate: 20, spread: 100, size: 2KiB}
duration: 18s
