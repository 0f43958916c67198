# shellcheck shell=bash
# Standard input holds what read-keys.sh printed.
while read -r content file; do
    [[ -n $file ]] || continue
    mode=600
    [[ $file != *.crt ]] || mode=644
    # Only the backup's encryption configuration is sure to open its data.
    if [[ -f $file && $(base64 -w0 "$file") != "$content" ]]; then
        cp -p "$file" "$file.before-restore"
        echo "$file differs from the backup's, and is kept as $file.before-restore"
    fi
    base64 -d <<<"$content" | put "$file" $mode
    unmanage "$file"
done
