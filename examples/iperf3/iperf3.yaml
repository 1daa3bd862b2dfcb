# TCP throughput between two hosts, as metrics. To see it against the delay:
#   sudo brokerlab sweep iperf3.yaml --vary topology.links.delay=1ms,10ms,50ms
# Needs: sudo apt-get install iperf3 jq
name: iperf3
topology: {kind: star, clients: 2, brokers: 0, links: {bandwidth: 20Mbit, delay: 1ms}}
cluster: none
workloads:
  - kind: command
    host: h2
    run: [iperf3, --server, --forceflush]
    background: true
    ready: {log: listening}
  - {kind: command, host: h1, run: [sh, client.sh, h2]}
