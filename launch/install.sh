#!/usr/bin/env bash
# Usage: launch/install.sh [--dry-run] tpu|cuda12|cuda13
# Installs this checkout into its .venv, with Python 3.14, which is downloaded if the machine has none.

# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"
[[ ${options[*]} =~ ^(tpu|cuda12|cuda13)$ ]] || fail "name one accelerator: tpu, cuda12 or cuda13"

uv=$root/build/uv/bin/uv
[[ -x $uv ]] || run python3 -m pip install --quiet --target "$root/build/uv" uv
[[ -x $python ]] || run "$uv" venv --python 3.14 "$root/.venv"
run "$uv" pip install --python "$python" --editable "${root}[${options[0]}]"
