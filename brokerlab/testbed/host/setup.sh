#!/bin/bash
# Installs the system packages that labs need, on Debian or Ubuntu, once it has checked that they
# will do. Running it again does only what is missing. It leaves no new service running or enabled.
#
# With --python, it also checks the Python that a virtual environment is about to be made from,
# and installs what compiling brokerlab for that Python needs.
# With --also, it installs the packages that follow too, such as the servers of an example.
set -euo pipefail

refuse() {
    echo "$*" >&2
    exit 3
}

[ "$(id -u)" = 0 ] ||
    refuse "This needs root, to install packages and make network namespaces; run it with sudo."
command -v apt-get >/dev/null ||
    refuse "This needs Debian or Ubuntu. Elsewhere, install what \`brokerlab doctor\` lists."

PACKAGES=(
    e2fsprogs ethtool git haproxy iproute2 iputils-ping keepalived mininet mosquitto net-tools
    nftables openssl openvswitch-switch python3-venv rabbitmq-server tcpdump util-linux
)
RABBITMQ_4=/opt/brokerlab/rabbitmq
POLICY=/usr/sbin/policy-rc.d
SYSTEM_PYTHON=/usr/bin/python3
RELEASES="Debian 12 and Ubuntu 24.04 are the oldest releases that have what it needs."

is_installed() {
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null)" = installed ]
}

# The version of a package that is installed, or else would be, without Debian's additions.
version_of() {
    local field=Candidate
    if is_installed "$1"; then field=Installed; fi
    LC_ALL=C apt-cache policy "$1" | sed -nE "s/^ *$field: ([0-9]+:)?([0-9][0-9.]*).*/\2/p"
}

is_at_least() {
    dpkg --compare-versions "$1" ge "$2"
}

check_python() {
    local python=$1 version
    if [ "$python" = "$SYSTEM_PYTHON" ] && [ ! -e "$python" ]; then
        version=$(version_of python3)
    else
        version=$("$python" -c 'import platform; print(platform.python_version())') ||
            refuse "Cannot run $python; set PYTHON to the path of a Python from 3.11 to 3.14."
    fi
    if ! is_at_least "$version" 3.11 || is_at_least "$version" 3.15; then
        refuse "brokerlab needs Python 3.11 to 3.14, and $python is $version. Nothing was" \
            "installed. Name another, like: sudo PYTHON=/opt/python3.12/bin/python3 scripts/setup"
    fi
    if [ "$python" != "$SYSTEM_PYTHON" ] && ! "$python" -c 'import ensurepip' 2>/dev/null; then
        refuse "$python cannot make a virtual environment; install its venv package first."
    fi
}

check_packages() {
    local package version
    for package in "$@"; do
        [ -n "$(version_of "$package")" ] ||
            refuse "apt has no package $package, so nothing was installed. On Ubuntu, enable" \
                "the universe repository. $RELEASES"
    done
    version=$(version_of rabbitmq-server)
    if ! is_at_least "$version" 3.10 && [ -z "${BROKERLAB_RABBITMQ:-}" ] && ! has_rabbitmq_4 &&
        ! command -v micromamba >/dev/null; then
        refuse "brokerlab needs RabbitMQ 3.10 or later, and this system's is $version. Nothing" \
            "was installed. With micromamba on the PATH, RabbitMQ 4 comes from conda-forge." \
            "$RELEASES"
    fi
}

has_rabbitmq_4() {
    [ -x "$RABBITMQ_4/lib/rabbitmq/sbin/rabbitmq-server" ]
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
    DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "$@" >/dev/null
)

if [ "${1:-}" = --also ]; then PACKAGES+=("${@:2}"); fi
python=
if [ "${1:-}" = --python ]; then
    python=$2
    PACKAGES+=(gcc libc6-dev)
    if [ "$python" = "$SYSTEM_PYTHON" ]; then PACKAGES+=(python3-dev); fi
fi
missing=()
for package in "${PACKAGES[@]}"; do is_installed "$package" || missing+=("$package"); done
# A system without Python can tell which one it would get only once apt has its lists.
if [ ${#missing[@]} != 0 ] && [ "$python" = "$SYSTEM_PYTHON" ] && [ ! -e "$python" ]; then
    apt-get -qq update
fi
if [ -n "$python" ]; then check_python "$python"; fi
if [ ${#missing[@]} != 0 ]; then
    apt-get -qq update
    check_packages "${missing[@]}"
    echo "Installing ${missing[*]}"
    install_without_services "${missing[@]}"
fi

if command -v micromamba >/dev/null && ! has_rabbitmq_4; then
    echo "Installing RabbitMQ 4 from conda-forge in $RABBITMQ_4"
    micromamba create --quiet --yes --prefix "$RABBITMQ_4" --override-channels \
        --channel conda-forge 'rabbitmq-server>=4,<4.3' >/dev/null ||
        echo "That failed, so labs will use the system's RabbitMQ." >&2
fi
