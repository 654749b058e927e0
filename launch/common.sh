# shellcheck shell=bash
# Sourced by the other scripts. Sorts their arguments into $dry_run, $options (before --) and $train (after it).
set -eo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# shellcheck disable=SC2034
python=$root/.venv/bin/python

fail() {
  echo "$(basename "$0"): $*" >&2
  exit 2
}

# The comment at the top of the calling script.
usage() {
  sed -n '2,/^$/s/^# \{0,1\}//p' "$0"
}

# The arguments as a line that a shell splits back into the same words.
quoted() {
  local word words=() quote="'\\''"
  for word in "$@"; do
    [[ $word =~ ^[A-Za-z0-9_./:=@,+-]+$ ]] || word=\'${word//\'/$quote}\'
    words+=("$word")
  done
  printf '%s\n' "${words[*]}"
}

run() {
  quoted "$@"
  $dry_run || "$@"
}

# The value of --out among the training arguments.
run_folder() {
  local word previous='' folder=''
  for word in "${train[@]}"; do
    [[ $previous == --out ]] && folder=$word
    [[ $word == --out=* ]] && folder=${word#--out=}
    previous=$word
  done
  printf '%s\n' "$folder"
}

dry_run=false
options=()
while (($#)) && [[ $1 != -- ]]; do
  case $1 in
    --dry-run) dry_run=true ;;
    -h | --help) usage && exit ;;
    *) options+=("$1") ;;
  esac
  shift
done
train=("${@:2}")
