# shellcheck shell=bash
# NAME
[[ -s ${applied:?} ]] || exit 0
edited=
for component in "${components[@]:?}"; do
    # Another release of kubeadm writes other flags.
    [[ -f ${manifests:?}/$component.yaml && $(version_of "$component") == "$(kubeadm version -o short)" ]] || continue
    render "$(<"$applied")" "$component"
    cmp -s "${scratch:?}/$component.yaml" "$manifests/$component.yaml" || edited+=", $manifests/$component.yaml"
done
[[ -n $edited ]] || exit 0
echo "edited by hand: ${edited#, }"
echo "mend: engine run --reapply $1"
exit 1
