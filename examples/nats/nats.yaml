# A JetStream stream with three replicas keeps every acknowledged message through a server's kill.
# Needs: sudo apt-get install nats-server
name: nats
topology: {kind: star, clients: 1, brokers: 3}
cluster: none
workloads:
  - {kind: command, name: nats1, host: b1, run: [sh, server.sh, b1], background: true, ready: {log: is ready}}
  - {kind: command, name: nats2, host: b2, run: [sh, server.sh, b2], background: true, ready: {log: is ready}}
  - {kind: command, name: nats3, host: b3, run: [sh, server.sh, b3], background: true, ready: {log: is ready}}
  - {kind: command, name: writer, host: h1, run: [python3, client.py, write], ready: {log: writing}}
  - {kind: command, name: reader, host: h1, run: [python3, client.py, read], after_load: true}
faults:
  - {at: 1s, do: kill, target: "command:nats1", for: 2s}
