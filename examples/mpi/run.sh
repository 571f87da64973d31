#!/usr/bin/env bash
# Runs a job under Open MPI, and if it fails, gathers each host's traces and prints the report:
#     run.sh node-a:8,node-b:8 -x MASTER_ADDR=node-a -x MASTER_PORT=29500 python train.py
# ncclwatch must be at the same path on every host. The first rank to pass its deadline exits, and
# mpirun then ends the rest, so set NCCLWATCH_TIMEOUT above the job's longest healthy wait.
hosts=$1
shift
folder=${NCCLWATCH_DIR:-/tmp/traces-$UID}/$(date +%s)

mpirun --host "$hosts" -x LD_PRELOAD="$(ncclwatch --lib)" -x NCCLWATCH_DIR="$folder" \
    -x NCCLWATCH_ACTION=exit -x NCCLWATCH_TIMEOUT="${NCCLWATCH_TIMEOUT:-120s}" "$@" && exit
status=$?

bundles=()
for host in ${hosts//,/ }; do
    bundles+=("${host%:*}.tar.gz")
    # As text, since mpirun passes output through a terminal.
    mpirun --host "${host%:*}" -n 1 \
        sh -c "'$(command -v ncclwatch)' collect -o - '$folder' | base64" </dev/null |
        base64 -di >"${bundles[-1]}"
done
ncclwatch report "${bundles[@]}"
exit $status
