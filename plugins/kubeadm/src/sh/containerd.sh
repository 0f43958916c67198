# shellcheck shell=bash
# VERSION OLDEST ARCHIVE IMAGE-REPOSITORY [REGISTRY HOSTS-FILE]...; standard input holds the logins.
logins=$(cat)
check_version "$1" kubeadm

bin=
[[ -z $3 ]] || bin=$(unpack_containerd "$3")
found=$(containerd_version "${bin:+$bin/}containerd")
is_at_least "$found" "$2" || too_old "$1" "$2" "this machine would run $found"

config=$(sed "/ ${login_mark:?}\$/d" /etc/containerd/config.toml 2>/dev/null || true)
pause=$(kubeadm config images list --kubernetes-version "$1" ${4:+--image-repository "$4"} | grep /pause:)
keep=keep
[[ -z $4 ]] || keep=
config=$(patch_containerd "$pause" "$keep" <<<"$config")
shift 4
[[ $# == 0 && -z $logins ]] || config=$(patch_registries "$logins" <<<"$config")

mark='# Written by Poolwright.' wanted=
while (($#)); do
    file=/etc/containerd/certs.d/$1/hosts.toml
    printf '%s\n%s' "$mark" "$2" | put "$file" 644
    wanted+=" $file "
    shift 2
done
for file in /etc/containerd/certs.d/*/hosts.toml; do
    [[ $wanted == *" $file "* ]] || ! grep -qsxF "$mark" "$file" || drop "$file"
    # An empty folder would hide `_default`.
    [[ -e $file ]] || rm -d "${file%/*}" 2>/dev/null || true
done

mode=644
[[ -z $logins ]] || mode=600
put /etc/containerd/config.toml $mode containerd <<<"$config"
unmanage /etc/containerd/config.toml
override=/etc/systemd/system/containerd.service.d/poolwright-release.conf
if [[ -n $bin ]]; then
    printf '[Service]\nEnvironment=PATH=%s\nExecStart=\nExecStart=%s\n' "$bin:$PATH" "$bin/containerd" |
        put $override 644 containerd
else
    drop $override containerd
fi
settle containerd restart
systemctl --quiet enable --now containerd
