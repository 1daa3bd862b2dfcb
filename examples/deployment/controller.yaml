# /etc/brokerlab/controller.yaml, on the switch's machine. docs/controller.md lists every key.
credentials: cluster.pem
listeners: 192.0.2.1:6654   # the listeners connect here; everything else stays on loopback
cluster:
  virtual_ip: 192.0.2.100
  policy: primary
  replication: mirror
  brokers:
    rabbit1: {address: 192.0.2.11}
    rabbit2: {address: 192.0.2.12}
  # The defaults suit a quiet LAN. These leave room for a virtual machine that is paused briefly.
  probes: {interval: 20ms, silent_after: 200ms, frozen_after: 2s}
