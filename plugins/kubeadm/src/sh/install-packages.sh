# shellcheck shell=bash
# install|download HOST MINOR KEY VERSION PACKAGE...
installed() { dpkg-query -Wf '${db:Status-Status} ${Version}' "$1" 2>/dev/null || true; }

version=${5#v} wanted=()
for package in "${@:6}"; do
    [[ $(installed "$package") == "installed $version-"* ]] || wanted+=("$package=$version-*")
done
# A version may go down after a failed init, join or upgrade, but never under a node that runs it.
read -r status kubelet <<<"$(installed kubelet)"
if [[ $status == installed ]] && is_node; then
    dpkg --compare-versions "${kubelet%%-*}" le "$version" ||
        die "this node runs Kubernetes ${kubelet%%-*}, and is not downgraded to $version; raise \`version\`"
fi

[[ ${#wanted[@]} == 0 && -z $4 ]] || use_repository "$2" "$3" "$4"
options=(--allow-change-held-packages --allow-downgrades)
[[ $1 == install ]] || options+=(--download-only)
((${#wanted[@]} == 0)) || apt_install "${options[@]}" "${wanted[@]}"
[[ $1 != install ]] || patiently apt-mark hold "${@:6}"
