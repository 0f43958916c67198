# shellcheck shell=bash
# Its watches are ahead of the restored data, and would see no change.
restart k3s-agent
