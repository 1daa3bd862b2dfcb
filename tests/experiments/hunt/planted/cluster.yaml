# The default cluster on Mosquitto. Each app beside this file plants a fault in its controller:
#   sudo brokerlab hunt cluster.yaml --set 'apps=[last_evicted.py]'
topology: {kind: star, clients: 2, brokers: 2}
cluster: {broker: mosquitto}
workloads:
  - {kind: publisher, host: h1}
  - {kind: consumer, host: h2}
