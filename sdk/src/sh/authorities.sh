# shellcheck shell=bash
# set_authorities SERVICE CERTIFICATE...: SERVICE reads them only when it starts, and may be empty.
set_authorities() {
    local folder=/usr/local/share/ca-certificates/poolwright certificate file wanted=
    for certificate in "${@:2}"; do
        # Only a new name makes update-ca-certificates renew its links.
        file=$folder/poolwright-$(sha256sum <<<"$certificate" | cut -c-16).crt
        put "$file" 644 ${1:+"$1"} <<<"$certificate"
        wanted+=" $file "
    done
    [[ -d $folder ]] || return 0
    for file in "$folder"/*.crt; do [[ $wanted == *" $file "* ]] || drop "$file" ${1:+"$1"}; done
    if command -v update-ca-certificates >/dev/null; then
        update-ca-certificates
    else
        # Enough for apt to fetch the package that has the command.
        printf '%s\n' "${@:2}" | put /etc/ssl/certs/ca-certificates.crt 644
        unmanage /etc/ssl/certs/ca-certificates.crt
    fi
    [[ -n $wanted ]] || rm -r $folder
}
