#!/usr/bin/env bash
# Usage: launch/tpu_vm.sh [--dry-run] -- TRAINING_ARGUMENTS...
# Run on a TPU VM: installs this checkout and trains on the VM's chips.

# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"
((${#options[@]} == 0)) || fail "unexpected ${options[0]}: training arguments go after --"

run "$root/launch/install.sh" tpu
quoted "$python" -m yolojax.train "${train[@]}"
$dry_run || exec "$python" -m yolojax.train "${train[@]}" # exec, so that SIGTERM reaches the trainer
