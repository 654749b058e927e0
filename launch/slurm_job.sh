#!/usr/bin/env bash
# The batch script that slurm.sh submits. Runs its arguments as every task, and requeues if they stopped to resume.

# From Slurm 22.05 on, srun may not inherit this from sbatch.
export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK

# The first task to exit must not get the others killed while they save.
srun --kill-on-bad-exit=0 "$@"
status=$?

# The warning before the time limit reaches only the tasks. scancel ends this shell too, so it never gets here.
if ((status == 143)); then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
