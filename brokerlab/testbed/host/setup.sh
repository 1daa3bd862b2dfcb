#!/bin/bash
# Installs the system packages that labs need, on Debian or Ubuntu. Running it again does only
# what is missing. It leaves no new service running or enabled.
set -euo pipefail

if [ "$(id -u)" != 0 ]; then
    echo "This needs root, to install packages and make network namespaces; run it with sudo." >&2
    exit 3
fi
if ! command -v apt-get >/dev/null; then
    echo "This needs Debian or Ubuntu. docs/testbed.md lists what to install elsewhere." >&2
    exit 3
fi

PACKAGES=(
    ethtool git haproxy iproute2 iputils-ping keepalived mininet mosquitto net-tools nftables
    openssl openvswitch-switch python3-venv rabbitmq-server tcpdump util-linux
)
RABBITMQ_4=/opt/brokerlab/rabbitmq
POLICY=/usr/sbin/policy-rc.d

is_installed() {
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null)" = installed ]
}

enabled_units() {
    find /etc/systemd/system /etc/rc[2-5].d -type l \( -path '*.wants/*' -o -name 'S[0-9]*' \) \
        2>/dev/null | sort || true
}

restore_policy() {
    rm -f "$POLICY"
    if [ -e "$POLICY.before-brokerlab" ]; then mv "$POLICY.before-brokerlab" "$POLICY"; fi
}

disable_units_since() {
    comm -13 <(echo "$1") <(enabled_units) | while read -r link; do
        case $link in
        /etc/systemd/*) rm -f "$link" ;; # update-rc.d may have removed it already.
        *) name=${link##*/} && update-rc.d "${name:3}" disable >/dev/null 2>&1 || true ;;
        esac
    done
}

# Debian starts a daemon when it is installed, and at every boot. Labs run private ones.
install_without_services() (
    before=$(enabled_units)
    if [ -e "$POLICY" ]; then mv --no-clobber "$POLICY" "$POLICY.before-brokerlab"; fi
    trap 'restore_policy; disable_units_since "$before"' EXIT
    printf '#!/bin/sh\nexit 101\n' >"$POLICY"
    chmod 755 "$POLICY"
    apt-get -qq update
    DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "$@" >/dev/null
)

missing=()
for package in "${PACKAGES[@]}"; do is_installed "$package" || missing+=("$package"); done
if [ ${#missing[@]} != 0 ]; then
    echo "Installing ${missing[*]}"
    install_without_services "${missing[@]}"
fi

if command -v micromamba >/dev/null && [ ! -x "$RABBITMQ_4/lib/rabbitmq/sbin/rabbitmq-server" ]; then
    echo "Installing RabbitMQ 4 from conda-forge in $RABBITMQ_4"
    micromamba create --quiet --yes --prefix "$RABBITMQ_4" --override-channels \
        --channel conda-forge 'rabbitmq-server>=4,<4.3' >/dev/null ||
        echo "That failed, so labs will use the system's RabbitMQ." >&2
fi
