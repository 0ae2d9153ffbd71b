#!/usr/bin/env bash
# Runs the kernel tests under AddressSanitizer and then ThreadSanitizer, on this CPU's best
# instruction set or on STRETTO_ISA. Needs GCC on Linux. The GPU's emulator is left out: it is not
# instrumented, and switches stacks behind the sanitizers' backs.
set -euo pipefail
cd "$(dirname "$0")/../.."
export PATH="$PWD/.venv/bin:$PATH"
isa=$(python -c "from stretto.backends.cpu import kernels; print(kernels.chosen_instruction_set())")
site=$(python -c "import sysconfig; print(sysconfig.get_path('purelib'))")

for sanitizer in ${SANITIZERS:-address thread}; do
  work=build/$sanitizer
  # With -O1 and inline checks, the unrolled kernels take ten times as long to compile.
  flags="-Og -g1 -fsanitize=$sanitizer --param asan-instrumentation-with-call-threshold=0"
  cmake -S . -B "$work/native" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=RelWithDebInfo \
    -DCMAKE_CXX_FLAGS_RELWITHDEBINFO="$flags -fno-sanitize-address-use-after-scope" \
    -DPython_EXECUTABLE="$(command -v python)" -Dnanobind_DIR="$(python -m nanobind --cmake_dir)"
  cmake --build "$work/native" --target _features "_kernels_$isa"
  rm -rf "$work/stretto"
  cp -r src/stretto "$work"
  cp "$work"/native/*.so "$work/stretto/backends/cpu"

  # -S keeps the editable install from taking the sanitized package's place. Python frees little
  # at exit, and ThreadSanitizer needs addresses that are not randomized.
  runtime="$(c++ -print-file-name="lib${sanitizer:0:1}san.so") $(c++ -print-file-name=libstdc++.so)"
  setarch --addr-no-randomize env LD_PRELOAD="$runtime" PYTHONPATH="$work:$site" STRETTO_ISA="$isa" \
    ASAN_OPTIONS=detect_leaks=0 TSAN_OPTIONS=halt_on_error=1 OPENBLAS_NUM_THREADS=1 \
    python -S -m pytest -q --capture=sys -p no:cacheprovider -m 'not (slow or gpu)' \
    tests/backends tests/models/test_{families,resident}.py tests/engine/test_embeddings.py \
    tests/draft/test_verification.py tests/engine/test_{experts,media,paging}.py \
    -k "not (same_bits.py or reference or metrics or stay_mapped)" "$@"
done
