#!/usr/bin/env bash
# Runs the back-end tests on the NEON kernels, in an Arm Python under qemu-user.
# Needs Debian or Ubuntu on x86-64, with the packages qemu-user and g++-aarch64-linux-gnu.
set -euo pipefail
cd "$(dirname "$0")/../.."

if [ "$(uname -m)" != x86_64 ]; then
  echo "neon.sh: skipped; on Arm, 'make test' runs these kernels natively"
  exit 0
fi
for tool in qemu-aarch64 aarch64-linux-gnu-g++ apt-get; do
  command -v $tool >/dev/null || {
    echo "neon.sh: $tool is missing; run: apt-get install qemu-user g++-aarch64-linux-gnu" >&2
    exit 1
  }
done

export PATH="$PWD/.venv/bin:$PATH"
work=$PWD/build/neon
root=$work/root
packages=$work/packages

# Debian's Arm Python, unpacked into a folder. The system's own package state is not touched.
if [ ! -e "$work/ready" ]; then
  mkdir -p "$work"/apt/{lists,archives}/partial "$root"
  : >"$work/apt/status"
  apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1
    -o APT::Sandbox::User="$(id -un)" -o Dir::State="$work/apt" -o Dir::Cache="$work/apt"
    -o Dir::State::status="$work/apt/status")
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-install-recommends python3 libpython3-dev libstdc++6
  for package in "$work"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$root"; done
fi
version=$(readlink "$root/usr/bin/python3" | sed 's/python//')
if [ ! -e "$work/ready" ]; then
  pip install --quiet --upgrade --target "$packages" --only-binary :all: --python-version "$version" \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
    gguf hypothesis numpy psutil pytest xxhash
  touch "$work/ready"
fi

arm_python=(qemu-aarch64 -cpu neoverse-n1 -L "$root" "$root/usr/bin/python3")
printf '#!/bin/sh\nexec %s "$@"\n' "${arm_python[*]@Q}" >"$work/python"
chmod +x "$work/python"

cmake -S . -B "$work/native" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_CXX_FLAGS="-idirafter $root/usr/include" \
  -DPython_EXECUTABLE="$work/python" -DPython_INCLUDE_DIR="$root/usr/include/python$version" \
  -Dnanobind_DIR="$(python -m nanobind --cmake_dir)"
export OPENBLAS_CORETYPE=ARMV8 OPENBLAS_NUM_THREADS=1
PYTHONPATH=$packages cmake --build "$work/native" --target _features _kernels_neon

rm -rf "$packages/stretto"
cp -r src/stretto "$packages"
cp "$work"/native/*.so "$packages/stretto/backends/cpu"
# Emulation is so slow that the test of identical bits runs for one format only.
PYTHONPATH=$packages "$work/python" -m pytest -q -p no:cacheprovider tests/backends \
  -k "neon and (not same_bits or Q4_K-f16)" "$@"
