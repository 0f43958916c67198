# shellcheck shell=bash
# VIP
# kube-vip gives up its lease when it is told to end. The kubelet starts it again as a candidate.
vip=$1 family=4 host=$1
[[ $vip != *:* ]] || family=6 host=[$vip]
is_here() { [[ -n $(ip -o address show to "$vip") ]]; }
is_gone() { ! is_here; }
is_served() { curl -sk --noproxy '*' --max-time 1 -o /dev/null "https://$host:6443/livez"; }
is_taken() { is_here || is_served; }

is_here || exit 0
# A client whose connection is closed dials again, and repeats that until the next holder answers.
trap take_back EXIT
filter_connections $family <<<"-d $vip -j DROP"
sleep 1
ss --kill --tcp --no-header state established src "$host:6443" >/dev/null || true

# This one may win the election again.
for _ in 1 2 3; do
    for process in $(pgrep -x kube-vip); do
        ! grep -qszxF "address=$vip" "/proc/$process/environ" || kill "$process" 2>/dev/null || true
    done
    await 15 is_gone && await 20 is_taken && is_gone && exit
done
# The change may be what heals kube-vip, so it goes ahead.
echo "no other control plane has taken $vip" >&2
