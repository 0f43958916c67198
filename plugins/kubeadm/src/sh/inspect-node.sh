# shellcheck shell=bash
command -v kubeadm >/dev/null || die "kubeadm is not installed here; check \`flavour.use\`"
process=$(systemctl show -P MainPID kubelet)
[[ $process != 0 ]] || die "the service kubelet does not run"
kubelet=$(readlink "/proc/$process/exe")
kubelet=${kubelet% (deleted)}

field kubelet "$kubelet"
field kubeadm "$(realpath "$(command -v kubeadm)")"
truth packaged dpkg-query --search "$kubelet"
truth containerd ctr --connect-timeout 3s version
truth control-plane test -f /etc/kubernetes/manifests/kube-apiserver.yaml
field vip "$(vip_of /etc/kubernetes/manifests)"
echo flags:
mapfile -d '' -s 1 words <"/proc/$process/cmdline"
for ((n = 0; n < ${#words[@]}; n++)); do
    word=${words[n]#--} next=${words[n + 1]:--}
    [[ $word == *=* || $next == -* ]] || { word+="=$next"; n=$((n + 1)); }
    [[ $word == *=* ]] || word+="=true"
    printf '  '
    field "${word%%=*}" "${word#*=}"
done
