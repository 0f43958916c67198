# shellcheck shell=bash
# stay PACKAGE PART: prints apt preferences that rule out each version which differs from the
# installed one in that part, `whole` or `major`.
stay() {
    local status installed version
    read -r status installed < <(dpkg-query -Wf '${db:Status-Status} ${Version}\n' "$1" 2>/dev/null) || return 0
    [[ $status == installed ]] || return 0
    apt-cache madison "$1" | while read -r _ _ version _; do
        [[ $version != "$installed" && ($2 == whole || ${version%%.*} != "${installed%%.*}") ]] || continue
        printf 'Package: %s\nPin: version %s\nPin-Priority: -1\n\n' "$1" "$version"
    done
}

# An update that was cut short blocks all others.
patiently dpkg --force-confold --configure -a || true

# apt succeeds with old lists when a source fails. Kubernetes' own has nothing that is updated here.
for attempt in 1 2 3; do
    sleep $((attempt * 10 - 10))
    patiently apt-get -q update || true
    failed=$(grep -E '^(Err|E):' <<<"$said" | grep -Ev -m1 '/core:/stable:/|Some index files' || true)
    [[ -n $failed ]] || break
done
[[ -z $failed ]] || die "nothing was updated, since apt cannot read one of its sources ($failed): $(apt_cause "$said")"

preferences=$(mktemp /run/poolwright-preferences.XXXXXX)
trap 'rm -f "$preferences"' EXIT
{
    # An image that brings these need not hold them.
    for package in kubeadm kubelet kubectl; do stay $package whole; done
    # Another major version may not read this one's configuration.
    for package in containerd containerd.io; do stay $package major; done
    [[ ! -f /etc/apt/preferences ]] || cat /etc/apt/preferences
} >"$preferences"

# A new kernel is a new package. Nothing is removed, and what is held stays.
patiently apt-get -qy -o Dir::Etc::Preferences="$preferences" -o APT::Keep-Downloaded-Packages=false \
    -o Dpkg::Options::=--force-confold upgrade --with-new-pkgs --no-install-recommends ||
    die "apt-get could not update the packages: $(apt_cause "$said")"
