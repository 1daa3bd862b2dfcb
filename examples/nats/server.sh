# A NATS server with JetStream, on the host named by $1.
exec nats-server --name "$1" --jetstream --store_dir "$BROKERLAB_WORK_DIR" \
    --cluster_name lab --cluster nats://0.0.0.0:6222 \
    --routes nats://b1:6222,nats://b2:6222,nats://b3:6222
