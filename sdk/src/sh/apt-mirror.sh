# shellcheck shell=bash
mark='# Without the mirror: '

# mirrored ARCHIVE SECURITY: points the distribution's sources at these, as a filter. Each changed
# line follows its original, as a comment, so that the change can be undone.
mirrored() {
    local line uri mirror
    local own='(mirror\+file:[^ ]+|https?://[^/ ]+\.(debian\.org|ubuntu\.com)(/[^ ]*)?|https?://[^/ ]+/(debian|ubuntu)(-security|-ports)?/?)'
    while IFS= read -r line || [[ -n $line ]]; do
        if [[ $line == "$mark"* ]]; then
            line=${line#"$mark"}
            read -r _ || true
        fi
        if [[ ${line//[$'\t\r']/ } =~ ^\ *(deb|deb-src|URIs:)\ (.*\ )?$own(\ |$) ]]; then
            uri=${BASH_REMATCH[3]} mirror=$1
            [[ $uri != *security* ]] || mirror=$2
            [[ -z $mirror ]] || line=$mark$line$'\n'${line/"$uri"/"$mirror"}
        fi
        printf '%s\n' "$line"
    done
}

# set_apt_mirror ARCHIVE SECURITY: either may be empty.
set_apt_mirror() {
    local file sources found='' keep=/etc/cloud/cloud.cfg.d/99-poolwright-apt.cfg
    for file in /etc/apt/sources.list /etc/apt/sources.list.d/{debian,ubuntu}.{list,sources}; do
        [[ -f $file ]] || continue
        sources=$(mirrored "$@" <"$file")
        [[ $sources != *"$mark"* ]] || found=yes
        [[ $sources == "$(<"$file")" ]] || put "$file" 644 <<<"$sources"
        unmanage "$file"
    done
    if [[ -z $1$2 ]]; then
        drop $keep
        return
    fi
    [[ -n $found ]] || die "apt has no source of Debian's or Ubuntu's to replace; remove \`apt-mirror\` and \`apt-security-mirror\`, or use another image"
    # cloud-init writes the sources anew when the instance ID changes.
    put $keep 644 <<<'apt: { preserve_sources_list: true }'
}
