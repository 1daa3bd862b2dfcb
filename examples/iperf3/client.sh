# Sends to the host named by $1 for three seconds. A run that fails has no numbers, and cannot pass.
iperf3 --client "$1" --time 3 --json | jq --compact-output '.end |
    {op: "metric", name: "mbit", value: (.sum_received.bits_per_second / 1e6)},
    {op: "metric", name: "retransmits", value: .sum_sent.retransmits}' >>"$BROKERLAB_OPS"
