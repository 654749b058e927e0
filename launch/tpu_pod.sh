#!/usr/bin/env bash
# Usage: launch/tpu_pod.sh [--dry-run] NAME ZONE [GCLOUD_FLAG...] -- --out gs://BUCKET/RUN TRAINING_ARGUMENTS...
# Run on your own machine: copies this checkout to every worker of a TPU slice, installs it and starts training.
# Training outlives the connection, and logs to ~/yolojax/train.log on each worker.

# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"
[[ ${options[0]} == [!-]* && ${options[1]} == [!-]* ]] || fail "give the slice's name and zone first"
[[ $(run_folder) =~ ^gs://[^/]+ ]] || fail "the workers share one run folder: give --out gs://BUCKET/RUN after --"

# Only the first worker writes compiled programs, so the others must read them from the same place.
cache=${JAX_COMPILATION_CACHE_DIR:-${BASH_REMATCH[0]}/yolojax-compilation-cache}
[[ $cache == gs://* ]] || fail "the workers share JAX_COMPILATION_CACHE_DIR: make it a gs:// path, or unset it"
name=${options[0]}
workers=(--zone="${options[1]}" --worker=all "${options[@]:2}")
archive=$root/build/yolojax.tar.gz

on_workers() {
  run gcloud compute tpus tpu-vm ssh "$name" "${workers[@]}" --command="$1"
}

run mkdir -p "$root/build"
run tar -czhf "$archive" --exclude=__pycache__ -C "$root" pyproject.toml README.md LICENSE configs launch yolojax
run gcloud compute tpus tpu-vm scp "$archive" "$name:" "${workers[@]}"
on_workers "mkdir -p yolojax && tar -xzf yolojax.tar.gz -C yolojax && yolojax/launch/install.sh tpu"
trainer=$(quoted env JAX_COMPILATION_CACHE_DIR="$cache" .venv/bin/python -m yolojax.train "${train[@]}")
on_workers "cd yolojax && { nohup $trainer >>train.log 2>&1 </dev/null & }"
