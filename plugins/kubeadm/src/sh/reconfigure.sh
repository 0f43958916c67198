# shellcheck shell=bash
# NAME; standard input holds kubeadm's configuration. Changes only what differs, and needs no API
# until all of it runs.
wanted=$(cat)

flag_names() { sed -En "s/^ *- ['\"]?(--[A-Za-z0-9-]+).*/\1/p" "$1"; }

# A control plane that this has never run on may have been given flags in the only way there was.
refuse_hand_added_flags() {
    local added setting=${1#kube-}
    [[ ! -e ${applied:?} && -f ${manifests:?}/$1.yaml ]] || return 0
    added=$(flag_names "$manifests/$1.yaml" | grep -vxF "$(flag_names "${scratch:?}/$1.yaml")") || return 0
    die "$manifests/$1.yaml has flags that the cluster file lacks: ${added//$'\n'/ }; add them to \`${setting/apiserver/api-server}-args\`, or take them out of that file"
}

names_in() { openssl x509 -noout -ext subjectAltName -in "$1" | tr -d ' ' | tr , '\n' | sort; }

# kubeadm keeps a certificate that exists, so the wanted one is made elsewhere.
set_names() {
    local new=$scratch/pki half
    mkdir "$new"
    cp "${pki:?}"/ca.{crt,key} "$new/"
    quietly kubeadm init phase certs apiserver \
        --config "$(with_version "$wanted" "$(version_of kube-apiserver)" "certificatesDir: $new")"
    [[ $(names_in "$new/apiserver.crt") != "$(names_in "$pki/apiserver.crt")" ]] || return 0
    echo "the API server's certificate gets other names"
    # The key goes first, so that a power cut leaves the old names and this runs again.
    for half in key:600 crt:644; do
        put "$pki/apiserver.${half%:*}" "${half#*:}" <"$new/apiserver.${half%:*}"
        unmanage "$pki/apiserver.${half%:*}"
    done
}

# comes_up COMPONENT OLD-CONTAINERS: fails, and prints why, as soon as it is plain that it will not.
comes_up() {
    local second new seen='' well=0
    for ((second = 0; second < 150; second++)); do
        new=$(containers "$1" | grep -vxF "$2") || true
        seen=$(printf '%s\n' "$seen" "$new" | sort -u | grep .) || true
        if running "$new" >/dev/null && is_well "$1"; then
            ((++well < 3)) || return 0
        elif well=0; (($(grep -c . <<<"$seen") >= 3)); then
            printf '%s\n' "it ends whenever it starts" "$(log_tail "$1")"
            return 1
        elif [[ -z $seen ]] && ((second >= 45)); then
            printf '%s\n' "the kubelet does not start it" "$(kubelet_says "$1")"
            return 1
        fi
        sleep 1
    done
    printf '%s\n' "it runs, but does not become healthy" "$(health "$1" 2>&1 | grep -vF '[+]')" "$(log_tail "$1")"
    return 1
}

is_ill() { ! is_well "$1"; }

# change COMPONENT MANIFEST: as comes_up.
change() {
    local old
    old=$(containers "$1")
    put "$manifests/$1.yaml" 600 <"$2" && unmanage "$manifests/$1.yaml" || return
    # Once it is told to end, an API server would wait for its clients' watches.
    await 30 is_ill "$1" && { await 3 have_ended "$old" || signal SIGKILL "$old"; }
    comes_up "$1" "$old"
}

# revive COMPONENT: for one whose manifest is right, such as after a file of its was mended.
revive() {
    local dead
    ! await 10 is_well "$1" || return 0
    dead=$(containers "$1")
    signal SIGKILL "$dead"
    systemctl restart kubelet
    comes_up "$1" "$dead"
}

converge() {
    local why outcome='Take the edit back, or mend it, and run again.' before=$scratch/before.yaml
    rm -f "$before"
    if cmp -s "$scratch/$1.yaml" "$manifests/$1.yaml"; then
        why=$(revive "$1") && return
    else
        echo "$1 gets a new manifest"
        ! is_well "$1" || cp "$manifests/$1.yaml" "$before"
        : >"$applied"
        why=$(change "$1" "$scratch/$1.yaml") && return
    fi
    [[ ! -e $before ]] || ! change "$1" "$before" >/dev/null || outcome="It runs again as it did before. $outcome"
    ! is_well kube-apiserver || take_back
    die "$1 fails with these settings: $why"$'\n'"$outcome"
}

for component in "${components[@]:?}"; do
    render "$wanted" "$component"
    refuse_hand_added_flags "$component"
done
set_names
for component in "${components[@]}"; do converge "$component"; done
# It reads a new certificate by itself, within a minute.
await 75 serves 127.0.0.1:6443 "$pki/apiserver.crt" || die "the API server does not serve $pki/apiserver.crt"
printf '%s\n' "$wanted" >"$applied"

upload_configuration "$wanted"
