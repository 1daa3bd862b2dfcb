# Redis with Sentinel loses acknowledged writes in a partition, so this run fails.
# Needs: sudo apt-get install redis-server python3-redis
name: sentinel
topology: {kind: star, clients: 2, brokers: 3}
cluster: none
workloads:
  - {kind: command, name: redis1, host: b1, run: [sh, server.sh, b1], background: true, ready: {log: Ready}}
  - {kind: command, name: redis2, host: b2, run: [sh, server.sh, b2], background: true, ready: {log: Ready}}
  - {kind: command, name: redis3, host: b3, run: [sh, server.sh, b3], background: true, ready: {log: Ready}}
  - {kind: command, host: h1, run: [/usr/bin/python3, client.py, write], background: true, ready: {log: writing}}
  - {kind: command, host: h2, run: [/usr/bin/python3, client.py, read], after_load: true}
duration: 8s
faults:
  # The writer stays with the old master, while the other two elect a new one.
  - {at: 1s, do: partition, target: "b1,h1", for: 4s}
