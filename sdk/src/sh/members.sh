# shellcheck shell=bash
# Turns etcd's JSON member list into lines of ID, STANDING, PEER-ADDRESS and NAME. A member that
# has never started has no name.
parse_members() {
    local member id standing address name
    tr -d ' \n' | tr '{' '\n' | while read -r member || [[ -n $member ]]; do
        [[ $member =~ \"ID\":\"?([0-9]+) ]] || continue
        id=${BASH_REMATCH[1]} standing=voter address=unknown name=
        [[ $member != *'"isLearner":true'* ]] || standing=learner
        [[ ! $member =~ \"peerURLs\":\[\"https://\[?([^]\"]+)\]?:[0-9]+\" ]] || address=${BASH_REMATCH[1]}
        [[ ! $member =~ \"name\":\"([^\"]+)\" ]] || name=${BASH_REMATCH[1]}
        echo "$id $standing $address $name"
    done
}
