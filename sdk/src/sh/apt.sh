# shellcheck shell=bash
# patiently COMMAND...: runs apt or dpkg, and leaves its output in $said. Locks get ten minutes in
# all, since apt itself waits for only one of them, and only in apt-get.
waited=0
patiently() {
    local status lock
    while :; do
        status=0
        said=$(proxied env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 "$@" 2>&1 </dev/null) || status=$?
        if ((status == 0)) || ! lock=$(grep -Em1 'Could not get lock|locked by another process' <<<"$said"); then
            [[ -z $said ]] || echo "$said"
            return $status
        fi
        ((waited < 600)) || die "another program has kept apt locked for $waited s; run again when it has ended. $lock"
        ((waited % 60)) || echo "waiting for another program that uses apt. $lock"
        sleep 5
        waited=$((waited + 5))
    done
}

# apt_cause OUTPUT: why apt failed, and what to do about it.
apt_cause() {
    case $1 in
        *"No space left"* | *"enough free space"*) echo "the disk is full; give the pool a larger \`disk\`" ;;
        *"Certificate verification failed"*) echo "a repository's certificate is not trusted; add its authority to \`ca-certificates\`" ;;
        *"not valid yet"*) echo "the machine's clock is behind the repository's; set the time on its host" ;;
        *EXPKEYSIG* | *"Expired on"*) echo "a repository's signing key has expired" ;;
        *NO_PUBKEY* | *"Missing key"*) echo "a repository is signed with a key that the machine does not have" ;;
        *"GPG error"* | *"is not signed"*) echo "a repository's signature cannot be verified" ;;
        *"failure resolving"* | *"Could not resolve"*) echo "a repository's name does not resolve; check the network's \`nameservers\`, or set \`proxy\`" ;;
        *"Could not connect"* | *"Unable to connect"* | *"Cannot initiate"* | *"Connection failed"* | *"timed out"*)
            echo "a repository cannot be reached; check the network's \`gateway\`, or set \`proxy\` or a mirror" ;;
        *" 404 "* | *" 403 "*) echo "a repository does not serve what apt asks for; check its address" ;;
        *"Failed to fetch"*) echo "a download failed; see apt's output above" ;;
        *"Unable to locate package"* | *"no installation candidate"*) echo "none of the machine's sources has the package" ;;
        *) echo "see apt's output above" ;;
    esac
}

apt_install() {
    local attempt lists
    for attempt in 1 2 3; do
        sleep $((attempt * 10 - 10))
        # An install that was cut short blocks all others.
        patiently dpkg --force-confold --configure -a || true
        # A source that fails need not be one that these packages come from.
        patiently apt-get -q update || true
        lists=$said
        patiently apt-get -qy -o Dpkg::Options::=--force-confold install --no-install-recommends "$@" && return
        [[ ! $said =~ Version\ \'([^\']*)\'\ for\ \'([^\']*)\'\ was\ not\ found ]] ||
            die "the repository has no version ${BASH_REMATCH[1]%-\*} of ${BASH_REMATCH[2]}; check \`version\`"
    done
    # The lists explain only a package that is in none of them.
    [[ $said != *"Unable to locate package"* && $said != *"no installation candidate"* ]] || said+=$lists
    die "apt-get could not install $* in three attempts: $(apt_cause "$said")"
}

# need COMMAND:PACKAGE...: installs the packages whose commands are missing.
need() {
    local pair missing=()
    for pair; do command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}"); done
    ((${#missing[@]} == 0)) || apt_install "${missing[@]}"
}

# Cloud images come without package lists, which the pool's own commands expect. A machine that
# reaches no repository goes on without. If apt has said anything, it has fetched them already.
fetch_lists() {
    [[ -v said ]] || patiently apt-get -q -o Acquire::Retries=0 -o Acquire::http::Timeout=10 update || true
}
