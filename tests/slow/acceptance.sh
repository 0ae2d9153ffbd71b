#!/usr/bin/env bash
# Runs the black-box suite in ../shared/acceptance, if that folder is there.
set -euo pipefail
cd "$(dirname "$0")/../.."
export PATH="$PWD/.venv/bin:$PATH"
model=$PWD/build/SmolLM2-135M-Instruct-q8_0.gguf
vision=$PWD/build/SmolVLM-256M-Instruct-q8_0.gguf
mmproj=$PWD/build/mmproj-SmolVLM-256M-Instruct-f16.gguf
if [ ! -d ../shared/acceptance ]; then
  echo "acceptance.sh: skipped; there is no ../shared/acceptance"
  exit 0
fi
mkdir -p build
[ -e "$model" ] || stretto convert HuggingFaceTB/SmolLM2-135M-Instruct --outfile "$model"
[ -e "$vision" ] || stretto convert HuggingFaceTB/SmolVLM-256M-Instruct --outfile "$vision"
[ -e "$mmproj" ] ||
  stretto convert HuggingFaceTB/SmolVLM-256M-Instruct --mmproj --outtype f16 --outfile "$mmproj"

cd ../shared/acceptance
PYTHONDONTWRITEBYTECODE=1 pytest -q -p no:cacheprovider --model="$model" \
  --vision-model="$vision" --mmproj="$mmproj" "$@"
