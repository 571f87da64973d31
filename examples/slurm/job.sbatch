#!/usr/bin/env bash
#SBATCH --ntasks-per-node=1
#
#     sbatch --nodes 4 --time 12:00:00 job.sbatch train.py
#
# One `ncclwatch run` and one torchrun on each node. The folder is shared, so each sees all ranks;
# the shim keeps the live traces on local disk. At the time limit or on scancel, Slurm's SIGTERM
# gets a report within 5 s. With Pyxis or Enroot, mount ncclwatch and the folder in the container.
export NCCLWATCH_DIR=$SLURM_SUBMIT_DIR/traces/$SLURM_JOB_ID.${SLURM_RESTART_COUNT:-0}
master=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -1)

srun --kill-on-bad-exit ncclwatch run -- torchrun --nnodes "$SLURM_NNODES" \
    --nproc-per-node "${RANKS_PER_NODE:-gpu}" --rdzv-backend c10d --rdzv-id "$SLURM_JOB_ID" \
    --rdzv-endpoint "$master:29500" "$@" && exit
status=$?
ncclwatch collect -o "ncclwatch-$SLURM_JOB_ID.tar.gz"
exit $status
