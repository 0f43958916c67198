# shellcheck shell=bash
# TARGET VERSION RELEASE-URL ASSET CHECKSUM-FILE [SHA256]
target=$1
shift
new=/usr/local/bin/.k3s.new wanted=${5:-}
sum_of() { sha256sum "$1" | cut -d' ' -f1; }
trap 'rm -f $new' EXIT

if [[ -z $wanted ]]; then
    [[ $(version_of "$target") != "$1" ]] || exit 0
    download "$2/$4" $new
    wanted=$(awk -v asset="$3" '$2 == asset { print $1 }' $new)
    [[ $wanted =~ ^[0-9a-f]{64}$ ]] || die "$2/$4 has no checksum for $3"
fi
[[ ! -f $target || $(sum_of "$target") != "$wanted" ]] || exit 0

download "$2/$3" $new
[[ $(sum_of $new) == "$wanted" ]] || die "$2/$3 has the SHA-256 $(sum_of $new), not $wanted"
chmod 755 $new
sync $new
mv $new "$target"
