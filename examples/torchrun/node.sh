#!/usr/bin/env bash
# Run this on each node, in place of torchrun:
#     node.sh --nnodes 2 --node-rank 0 --master-addr node-a --nproc-per-node 8 train.py
# A node whose job fails leaves HOST.tar.gz in the current folder. Bring those together, and run:
#     ncclwatch-report node-*.tar.gz
export NCCLWATCH_DIR=${NCCLWATCH_DIR:-/tmp/traces-$UID}

ncclwatch run -- torchrun "$@"
status=$?
((status == 0)) || ncclwatch collect -o "$HOSTNAME.tar.gz"
exit $status
