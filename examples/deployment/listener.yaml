# /etc/brokerlab/listener.yaml, on each broker's machine. Only `broker` differs between them.
broker: THIS_BROKER
interface: eth0
virtual_ip: 192.0.2.100
brokers:
  rabbit1: {address: 192.0.2.11, listener: 192.0.2.11:6656}
  rabbit2: {address: 192.0.2.12, listener: 192.0.2.12:6656}
controllers: [192.0.2.1:6654]
credentials: cluster.pem
login: {user: listener, password: "THE_PASSWORD"}
state: /var/lib/brokerlab
