# Found by `brokerlab hunt`: bridged Mosquittos behind HAProxy lose confirmed messages, so this
# run fails. They wait for a consumer that is away, on a broker that is killed before it saves them.
name: bridges
topology: {kind: star, clients: 2, brokers: 2}
cluster: {mode: haproxy, broker: mosquitto}
workloads:
  - {kind: publisher, host: h1}
  - {kind: consumer, host: h2}
duration: 19.2s
overtime: 29s
faults:
  - {at: 2s, do: blackhole, target: h2, for: 8.58s}
  - {at: 2.9s, do: kill, target: b1, for: 5.73s}
  - {at: 9.68s, do: link-down, target: b2}
