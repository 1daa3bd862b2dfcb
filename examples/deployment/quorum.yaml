# In place of controller.yaml: the virtual IP before an ordinary RabbitMQ cluster. No listeners.
credentials: cluster.pem
cluster:
  virtual_ip: 192.0.2.100
  policy: least-connections
  replication: quorum
  ports: [5672, 5671, 15672]   # AMQP, AMQP over TLS, the management API
  brokers:
    rabbit1: {address: 192.0.2.11}
    rabbit2: {address: 192.0.2.12}
    rabbit3: {address: 192.0.2.13}
