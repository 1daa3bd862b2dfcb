# The scenario of docs/tutorial.md. Its `python3` needs pika, and sudo has a PATH of its own, so:
#
#   sudo env "PATH=$PATH" brokerlab run shop.yaml
name: shop
topology: {kind: star, clients: 2, brokers: 3}
cluster: {mode: haproxy}
workloads:
  - kind: command
    host: h2
    run: [python3, shipping.py]
    env: {AMQP_URL: $BROKERLAB_URL}
    background: true
    ready: connected
  - kind: command
    host: h1
    run: [python3, orders.py]
    env: {AMQP_URL: $BROKERLAB_URL}
    ready: connected
faults:
  - {at: 2s, do: link-down, target: "broker-of:h2"}
