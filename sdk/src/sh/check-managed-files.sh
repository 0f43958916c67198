# shellcheck shell=bash
# MACHINE. Each sum's name is its file's path, as `put` wrote it.
found=
for sum in /var/lib/poolwright/managed/*; do
    # A power cut may have left one empty.
    [[ -s $sum ]] || continue
    file=${sum##*/}
    file=${file//%//}
    if [[ ! -f $file ]]; then
        found+=", $file was deleted"
    elif [[ $(sha256sum <"$file") != "$(<"$sum")" ]]; then
        found+=", $file was edited"
    fi
done
[[ -n $found ]] || exit 0
echo "${found#, }"
echo "mend: engine run --reapply $1"
exit 1
