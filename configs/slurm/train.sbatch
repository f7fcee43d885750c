#!/usr/bin/env bash
# Trains on two nodes of eight GPUs, for as many time limits as it takes. See docs/distributed.md.
# It has not yet run under Slurm.
#
#     sbatch configs/slurm/train.sbatch --config configs/qwen2.5_7b_8gpu.yaml [--KEY VALUE]...
#
#SBATCH --job-name=fp8train
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
# Five minutes before the limit, the ranks finish their step, save a checkpoint and exit with 75.
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

# NCCL needs each rank to see all of its node's GPUs, hence --gpu-bind=none. Build with CUDAARCHS set if the login node has no GPU.
# --wait ends the other ranks when one has been killed. --kill-on-bad-exit would also hit those that are exiting with 75.
srun --mpi=pmix --gpu-bind=none --wait=30 --cpus-per-task="$SLURM_CPUS_PER_TASK" "${FP8TRAIN:-fp8train}" "$@"
status=$?

# The same command resumes from the newest checkpoint.
if ((status == 75)); then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
