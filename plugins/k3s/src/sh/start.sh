# shellcheck shell=bash
# SERVICE REGISTRATION [NODE]; standard input holds the tokens. NODE is for a first server, which
# may find data that knows an earlier machine of its name.
registration=/etc/rancher/k3s/config.yaml.d/10-poolwright-registration.yaml
password=/etc/rancher/node/password
secret=/api/v1/namespaces/kube-system/secrets/${3:-}.node-password.k3s

# Fails until the API has said. A Secret from before this machine made its password holds another.
drop_stale_password() {
    local answer
    [[ -f $password ]] || return
    answer=$(api "$secret" 2>/dev/null | tr -d ' \n') || { [[ $answer == *'"reason":"NotFound"'* ]]; return; }
    [[ $answer =~ \"creationTimestamp\":\"([^\"]+) ]] || return
    (($(date -d "${BASH_REMATCH[1]}" +%s) < $(date -r $password +%s))) || return 0
    # The next start registers the new one.
    owe "$1"
    api "$secret" -X DELETE >/dev/null
}

write_tokens
printf %s "$2" | put $registration 600
unmanage $registration
systemctl --quiet enable "$1"
launch "$1"
if [[ -n ${3:-} ]]; then
    await 540 drop_stale_password "$1" || give_up "$1" "did not answer in 540 s"
    [[ ! -e /run/poolwright-owed-$1 ]] || launch "$1"
fi
await_ready "$1"
