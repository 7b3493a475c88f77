#!/bin/bash
# A sweep between the nodes of a Slurm job. The arguments go to `wirecost sweep`:
#
#   sbatch scripts/wirecost.sbatch
#   sbatch --nodes 16 scripts/wirecost.sbatch --all-pairs --transport tcp --size 1M --channels 4
#   sbatch --nodes 8 scripts/wirecost.sbatch --preset llm
#
# Submit it from a folder that the nodes share. WIRECOST names the binary, if it is not in the PATH.
# Add --gpus-per-node for --memory gpu.
#SBATCH --job-name=wirecost
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --time=1:00:00
# Other jobs on a node would count towards its CPU figures.
#SBATCH --exclusive
#SBATCH --mem=0
# Before the time limit, the sweep is told to stop and report what it has.
#SBATCH --signal=TERM@60
set -euo pipefail

# wirecost pins its own threads, near the NIC, so each task needs all of its node's CPUs.
exec srun --cpu-bind=none "${WIRECOST:-wirecost}" sweep --out "wirecost-results/slurm-$SLURM_JOB_ID" "$@"
