# shellcheck shell=bash
# Sourced by the scripts that need tools. It moves to the checkout's top.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
tools=${POOLWRIGHT_TOOLS:-$HOME/.cache/poolwright}

# from_debian PACKAGE...: the only one of these that needs root.
from_debian() {
    [[ $(dpkg-query -Wf '${db:Status-Status}\n' "$@" 2>&1 | sort -u) != installed ]] || return 0
    local apt=(apt-get -o DPkg::Lock::Timeout=600 -qq)
    "${apt[@]}" update
    DEBIAN_FRONTEND=noninteractive "${apt[@]}" install --no-install-recommends "$@" >/dev/null
}

# Installs into $prefix, named after the first package, unless that is done, and puts it on the PATH.
installed_by() {
    local installer=$1
    shift
    prefix=$tools/$(tr -s =@/ - <<<"${1#@}")
    if [[ ! -e $prefix/complete ]]; then
        rm -rf "$prefix"
        "$installer" "$@" >&2
        touch "$prefix/complete"
    fi
    PATH=$prefix/bin:$PATH
}

pip_install() {
    python3 -c 'import ensurepip' 2>/dev/null || from_debian python3-venv
    python3 -m venv "$prefix"
    "$prefix/bin/pip" install --quiet "$@"
}
conda_install() { micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "$@"; }
npm_install() { npm install --silent --no-audit --no-fund --global --prefix "$prefix" "$@"; }

from_pypi() { installed_by pip_install "$@"; }
from_conda() { installed_by conda_install "$@"; }
from_npm() { installed_by npm_install "$@"; }

with_helm() {
    from_conda kubernetes-helm=3.17.3
    export POOLWRIGHT_OLDEST_HELM=$prefix/bin/helm
    from_conda kubernetes-helm=4.2.0
    export POOLWRIGHT_HELM=$prefix/bin/helm
}

with_go() { command -v go >/dev/null || from_conda go; }

# OpenTofu, which then finds the OpenStack provider without a registry.
with_tofu() {
    with_go
    from_conda opentofu=1.11.5
    local provider=terraform-provider-openstack
    GOBIN=$prefix/plugins/registry.opentofu.org/$provider/openstack/3.4.0/linux_amd64 \
        go install "github.com/$provider/$provider/v3@v3.4.0"
    export TF_CLI_CONFIG_FILE=$prefix/mirror.tfrc
    printf 'provider_installation {\n  filesystem_mirror { path = "%s" }\n}\n' \
        "$prefix/plugins" >"$TF_CLI_CONFIG_FILE"
}

# A lab test ends its own lab, unless it is killed.
end_kube_labs() {
    local lab
    for lab in "$tools"/labs/*/switch.pid; do
        [[ ! -e $lab ]] || tests/lab/kube-lab down "$(dirname "$lab")"
    done
}

# with_kube_lab [KIND]: for machines of that kind, and of the kinds before it.
with_kube_lab() {
    from_debian curl bsdutils mmdebstrap openssh-client iproute2 jq apt-utils gnupg openssl
    [[ ${1:-} != qemu ]] || from_debian qemu-system-x86 genisoimage fdisk e2fsprogs
    [[ ${1:-prepared} == prepared ]] || with_go
    tests/lab/kube-lab install "$tools/kube-lab" "$@"
    [[ -n ${POOLWRIGHT_KEEP_LAB:-} ]] || trap end_kube_labs EXIT
}
