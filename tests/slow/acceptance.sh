#!/usr/bin/env bash
# Runs the black-box suite in ../shared/acceptance, if that folder is there.
set -euo pipefail
cd "$(dirname "$0")/../.."
export PATH="$PWD/.venv/bin:$PATH"
model=$PWD/build/SmolLM2-135M-Instruct-q8_0.gguf
if [ ! -d ../shared/acceptance ]; then
  echo "acceptance.sh: skipped; there is no ../shared/acceptance"
  exit 0
fi
mkdir -p build
[ -e "$model" ] || stretto convert HuggingFaceTB/SmolLM2-135M-Instruct --outfile "$model"

cd ../shared/acceptance
PYTHONDONTWRITEBYTECODE=1 pytest -q -p no:cacheprovider --model="$model" "$@"
