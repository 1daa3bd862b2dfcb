# Two sites, written out, with a slow link between them that gets worse for a while.
#
#   brokerlab graph own_network.yaml
#   sudo brokerlab run own_network.yaml
name: own-network
topology:
  kind: custom
  switches: [plant, office]
  clients: [press, desk]
  brokers: [b1, b2]
  connect: [press-plant, plant-office, desk-office, b1-office, b2-office]
  shape:
    plant-office: {bandwidth: 10Mbit, delay: 5ms}
workloads:
  - {kind: publisher, host: press, rate: 200}
  - {kind: consumer, host: desk}
duration: 6s
faults:
  - {at: 2s, do: degrade, target: plant-office, delay: 40ms, loss: 2%, for: 2s}
capture: [plant-office]
