#!/usr/bin/env bash
# Usage: launch/slurm.sh [--dry-run] [--gpus-per-node=[TYPE:]N] [SBATCH_FLAG...] -- --out DIR TRAINING_ARGUMENTS...
# Submits a job with one task a GPU. Five minutes before its time limit it saves, and it requeues itself to resume.
# Run launch/install.sh first. The checkout and DIR must be on storage that every node sees.

# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"
[[ $(run_folder) ]] || fail "a requeued job resumes from its run folder: give --out DIR after --"
$dry_run || [[ -x $python ]] || fail "run launch/install.sh cuda12 (or cuda13) first"

gpus=1
for index in "${!options[@]}"; do
  case ${options[index]} in
    --gpus-per-node) gpus=${options[index + 1]} ;;
    --gpus-per-node=*) gpus=${options[index]#*=} ;;
  esac
done

# Of two values for a flag, sbatch takes the later, so the caller's come last.
run sbatch --job-name=yolojax --nodes=1 --gpus-per-node="$gpus" --ntasks-per-node="${gpus##*:}" --cpus-per-task=8 \
  --signal=TERM@300 --requeue --open-mode=append "${options[@]}" \
  "$root/launch/slurm_job.sh" "$python" -m yolojax.train "${train[@]}"
