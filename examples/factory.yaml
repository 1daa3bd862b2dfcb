# Six cameras, an arm and two vehicles assemble a kit, through telemetry and remote calls, while
# the supervisor's broker dies. The result tells messaging time from the 25 s of scripted motion.
#
#   sudo brokerlab run factory.yaml
#   sudo brokerlab run factory.yaml --set cluster.mode=haproxy
name: factory
topology: {kind: star, clients: 10, brokers: 3}
cluster: {policy: round-robin}
workloads:
  - {kind: factory, kits: 1, speed: 1}
faults:
  - {at: 10s, within: 3s, do: kill, target: "broker-of:h1"}
