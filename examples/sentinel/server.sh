# A Redis and its Sentinel, on the host named by $1. b1 is the first master.
cd "$BROKERLAB_WORK_DIR" || exit
if [ ! -e redis.conf ]; then # Both keep their state in these files, across restarts.
    printf '%s\n' 'protected-mode no' 'appendonly yes' 'appendfsync always' \
        'repl-diskless-sync-delay 0' >redis.conf
    [ "$1" = b1 ] || echo 'replicaof b1 6379' >>redis.conf
    printf '%s\n' 'sentinel resolve-hostnames yes' 'sentinel monitor main b1 6379 2' \
        'sentinel down-after-milliseconds main 1000' 'sentinel failover-timeout main 2000' >sentinel.conf
    redis-server redis.conf &
    # A Sentinel looks for replicas when it starts, and then only every 10 s.
    until redis-cli -h b1 info replication | grep -q connected_slaves:2; do sleep 0.2; done
else
    redis-server redis.conf &
fi
redis-server sentinel.conf --sentinel &
wait
