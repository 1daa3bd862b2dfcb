# Two Celery workers finish every task while their broker is cut off. It needs Celery on the PATH:
#
#   sudo env "PATH=$PATH" brokerlab run celery.yaml
#   sudo env "PATH=$PATH" brokerlab run celery.yaml --set 'faults=[]' --set workloads.2.env.ALLOWED_REPEATS=0
#
# tasks.py counts the tasks. The tap also sees the workers' announcements to each other; those that
# no worker was there to hear are unroutable.
name: celery
topology: {kind: star, clients: 3, brokers: 2}
workloads:
  - &worker
    kind: command
    host: h2
    run: [python3, -m, celery, -A, tasks, worker, --pool=solo, --loglevel=info, --hostname=one]
    background: true
    ready: {log: "ready\\."}
  - <<: *worker
    host: h3
    run: [python3, -m, celery, -A, tasks, worker, --pool=solo, --loglevel=info, --hostname=two]
  - kind: command
    host: h1
    run: [python3, tasks.py]
    env: {ALLOWED_REPEATS: "9"}  # each worker prefetches four tasks, and one may be unconfirmed
faults:
  - {at: 4s, do: link-down, target: "broker-of:h2"}
