#!/bin/bash
# mosquitto_pub and mosquitto_sub: `publish TOPIC COUNT`, or `subscribe FILTER CLIENT_ID [clean]`.
# It prints its own ledger, a line for each message.
options=(-q 1 -L "$BROKERLAB_URL/$2" ${BROKERLAB_CA:+--cafile "$BROKERLAB_CA"})
if [ "$1" = publish ]; then
    for ((number = 0; number < $3 / 5; number++)); do
        # It can hang for good when it is reset during its TLS handshake.
        timeout 5 mosquitto_pub "${options[@]}" -m "$2 $number" && echo "confirmed $2 $number"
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
