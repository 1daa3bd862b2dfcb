# A steady load and no fault, while two programs take all the processor time that is left.
# `brokerlab bench soak` sets the rate, and counts the brokers that were evicted all the same.
name: soak
topology: {kind: star, clients: 2, brokers: 3}
workloads:
  - {kind: publisher, host: h1, rate: 1000}
  - {kind: consumer, host: h2}
  - {kind: command, host: h1, run: [sha256sum, /dev/zero], background: true}
  - {kind: command, host: h2, run: [sha256sum, /dev/zero], background: true}
duration: 10 min
