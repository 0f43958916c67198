# shellcheck shell=bash
# What a running k3s was started with. Its process hides its arguments, so they are read from its
# unit. A script that uses these has the service as its first argument.
service=$1
systemctl --quiet is-active "$service" ||
    die "the service $service does not run here; check \`flavour.use\` and the pool's \`role\`"

# xargs takes quotes off much as systemd does.
command_line() {
    systemctl cat "$service" | sed -e ':a' -e '/\\$/{N; s/\\\n/ /; ba' -e '}' |
        sed -n 's/^ExecStart=//p' | tail -n 1 | xargs printf '%s\n'
}

# Prints KEY=VALUE for each flag, as config.yaml spells the key.
arguments() {
    local n word next words
    local -A long=([c]=config [d]=data-dir [i]=node-ip [l]=log [o]=write-kubeconfig [s]=server [t]=token)
    mapfile -t -s 2 words < <(command_line)
    for ((n = 0; n < ${#words[@]}; n++)); do
        word=${words[n]#-} next=${words[n + 1]:--}
        word=${word#-}
        [[ -n $word ]] || continue
        [[ $word == *=* || $next == -* ]] || { word+="=$next"; n=$((n + 1)); }
        [[ $word == *=* ]] || word+="=true"
        echo "${long[${word%%=*}]:-${word%%=*}}=${word#*=}"
    done
}

# The same for k3s's variables.
variables() {
    local file name value
    {
        systemctl show -P Environment "$service" | xargs -r printf '%s\n'
        systemctl show -P EnvironmentFiles "$service" | while read -r file _; do
            [[ ! -f $file ]] || printf '%s\n' "$(<"$file")"
        done
    } | sed -En "s/^(K3S_[A-Z_]+|HTTPS?_PROXY)=[\"']?(.*[^\"'])[\"']?$/\1 \2/p" | while read -r name value; do
        name=${name#K3S_}
        case $name in URL) name=SERVER ;; KUBECONFIG_*) name=WRITE_$name ;; CONFIG_FILE) name=CONFIG ;; esac
        name=${name,,}
        echo "${name//_/-}=$value"
    done
}

configuration() {
    local file
    for file in /etc/rancher/k3s/config.yaml /etc/rancher/k3s/config.yaml.d/*.{yaml,yml}; do
        [[ ! -f $file ]] || printf -- '---\n%s\n' "$(<"$file")"
    done
}
