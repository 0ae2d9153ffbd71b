#!/usr/bin/env bash
# Installs the last commit as a stranger would, from its wheel and from a git URL, and has each
# serve a real model and the page. `dist.sh wheel` or `dist.sh git` does only that one.
# Both compile the kernels; ccache, if present, shares that work.
set -Eeuo pipefail
repository=$(cd "$(dirname "$0")/../.." && pwd)
python=$(${PYTHON:-python3} -c 'import sys; print(sys.executable)')
model=HuggingFaceTB/SmolLM2-135M-Instruct

work=$(mktemp -d)
server=
trap '[ -z "$server" ] || kill "$server"' EXIT
trap 'echo "dist.sh: failed: $BASH_COMMAND; its files are left in $work" >&2' ERR
cd "$work"
unset PYTHONPATH VIRTUAL_ENV STRETTO_ISA CC CXX "${!LLAMA_@}"
export TMPDIR=$work STRETTO_CACHE=$work/cache PIP_DISABLE_PIP_VERSION_CHECK=1
if command -v ccache >/dev/null; then
  # With the build inside the source, both have the same paths wherever pip unpacks them.
  export CMAKE_CXX_COMPILER_LAUNCHER=ccache SKBUILD_BUILD_DIR=build
  export CCACHE_BASEDIR=$work CCACHE_NOHASHDIR=1
fi

install_wheel() {
  make -C source dist PYTHON="$python"
  within pip install --quiet --only-binary :all: source/dist/*.whl
}

install_git() { "$environment/bin/pip" install --quiet "git+file://$work/source"; }

# Runs a command with nothing on its PATH but the environment, and so with no compiler.
within() { env PATH="$environment/bin" "$@"; }

get() { curl --fail --silent --show-error --noproxy '*' --max-time 300 "$@"; }

check_serving() {
  local url file deadline=$((SECONDS + 900))
  : >log
  env PATH="$environment/bin" stretto serve -hf $model -t 1 --port 0 2>log &
  server=$!
  until grep -q 'listening on' log; do
    if ! kill -0 "$server" || ((SECONDS > deadline)); then cat log >&2 && false; fi
    sleep 1
  done
  url=$(sed -n 's/.*listening on //p' log)
  get "$url/v1/chat/completions" -d '{"temperature": 0, "max_tokens": 20,
    "messages": [{"role": "user", "content": "What is the capital of France?"}]}' >reply
  grep -o '"[^"]*Paris[^"]*"' reply
  get "$url/" | cmp - source/src/stretto/web/index.html
  for file in $(git -C source/src/stretto ls-files web); do
    get "$url/$file" | cmp - "source/src/stretto/$file"
  done
  kill "$server"
  wait "$server"
  server=
}

# The command that a missing extra names must install it.
check_extra() {
  local refusal
  refusal=$(within stretto transcribe source/tests/fixtures/real/french.opus 2>&1 || true)
  grep 'needs the extra' <<<"$refusal"
  within /bin/sh -c "$(cut -d'`' -f4 <<<"$refusal") --quiet"
  within stretto transcribe source/tests/fixtures/real/french.opus -hf openai/whisper-tiny -t 1
}

git clone --quiet "$repository" source
for way in ${*:-wheel git}; do
  environment=$work/$way
  "$python" -m venv "$environment"
  "install_$way"
  diff -r -x '*.so' -x __pycache__ source/src/stretto "$environment"/lib/*/site-packages/stretto
  within stretto doctor
  check_serving
  check_extra
  echo "dist.sh: the $way install serves a model and the page"
done
rm -rf "$work"
