# shellcheck shell=bash
is_withdrawn || exit 0
echo "a run that did not finish left it out of the endpoint"
echo "mend: engine run"
exit 1
