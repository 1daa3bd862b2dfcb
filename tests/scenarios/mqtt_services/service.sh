#!/bin/bash
# mosquitto_pub and mosquitto_sub: `publish TOPIC`, or `subscribe FILTER CLIENT_ID [clean]`.
# It prints its own ledger, a line for each message. It publishes until the file `enough` exists.
options=(-q 1 -L "$BROKERLAB_URL/$2" ${BROKERLAB_CA:+--cafile "$BROKERLAB_CA"})
if [ "$1" = publish ]; then
    echo publishing
    until [ -e "$BROKERLAB_RUN_DIR/enough" ]; do
        body="$2 $((number++))"
        # It can hang for good when it is reset during its TLS handshake. It can fail after a PUBACK.
        said=$(timeout 5 stdbuf -oL mosquitto_pub "${options[@]}" -d -m "$body")
        [[ $said != *"received PUBACK"* ]] || echo "confirmed $body"
        sleep 0.08
    done
else
    [ -n "$4" ] || options+=(-c -i "$3")
    # It exits when a TLS connection breaks.
    while true; do
        stdbuf -oL mosquitto_sub "${options[@]}" -d -F "received %p"
        sleep 1
    done
fi
