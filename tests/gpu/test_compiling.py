"""NVRTC compiles every kernel, with no GPU; and what a user is told where none can be used."""

import re
import sys

import pytest
from support.models import TINY
from support.server import run_stretto
from support.weights import FORMATS

from stretto.backends.cuda import finding
from stretto.backends.cuda.matrices import layout_of
from stretto.core.errors import StrettoError

if sys.platform != "linux":
    pytest.skip("CuPy is for Linux", allow_module_level=True)

from cupy.cuda import runtime

from stretto.backends.cuda import compiler

FORMULAS = [
    *["Activate", "Add", "Scale", "Clamp", "Columns<3>", "Gather", "Inject", "Steer", "Angles"],
    *["AddExperts", "AddAdapted", "Turned", "FinishSums", "Merge", "Convolve"],
    *["Previous<F16Cache, Q8Cache>", "Embed<Halves>", "Embed<Packed<Q6_K>>"],
]
ON_TENSOR_CORES = [
    "Product<1, 1, false, Packed<Q4_K>, Packed<Q4_K>, Packed<Q6_K>>",
    "Product<8, 2, true, Packed<MXFP4>>",
    "Product<2, 2, false, Halves, Plain<Q2_K>>",
    "Attend<F16Cache, F16Cache, 128, 128>",
    "Attend<Q8Cache, Q8Cache, 72, 72>",
]
OTHERS = [
    *["Normalize<true>", "Normalize<false>", "Route<256>", "Sort<256>", "Survey", "Select"],
    *["Both<Queries, Store<Q8Cache, F16Cache>>", "Settle<F16Cache, Q8Cache>", "Masses<Q8Cache>"],
    *["KeepInputs", "DeltaRule<128>", *(f"Each<{formula}>" for formula in FORMULAS)],
    *(f"Pack<{name}>" for name in FORMATS if "Packed" in layout_of(name)),
    *(f"ToHalves<{layout_of(name).replace('Halves', f'Plain<{name}>')}>" for name in FORMATS),
]


def together(kernels):
    half = len(kernels) // 2
    return f"Both<{together(kernels[:half])}, {together(kernels[half:])}>" if half else kernels[0]


@pytest.mark.parametrize("capability", [75, 90])
@pytest.mark.parametrize("kernel", [*ON_TENSOR_CORES, pytest.param(together(OTHERS), id="others")])
def test_it_compiles(kernel, capability, tmp_path):
    assert compiler.compiled(kernel, capability, tmp_path).startswith(b"\x7fELF")


def test_those_are_all_the_kernels():
    structs = re.findall(
        r"^struct (\w+) \{\n(.*?)^\};", "".join(compiler.sources().values()), re.M | re.S
    )
    runnable = r"^  (void run\(int|float at\(int row)"
    kernels = {name for name, body in structs if re.search(runnable, body, re.MULTILINE)} - {"In"}
    assert len(kernels) > 30
    assert kernels - set(re.findall(r"\w+", " ".join(ON_TENSOR_CORES + OTHERS))) == set()


def test_a_kernel_is_compiled_once_unless_its_file_is_damaged(tmp_path):
    code = compiler.compiled("Survey", 80, tmp_path)
    [file] = tmp_path.iterdir()
    written = file.stat()
    assert (
        compiler.compiled("Survey", 80, tmp_path) == code and file.stat().st_ino == written.st_ino
    )
    file.write_bytes(file.read_bytes()[:-9])
    assert compiler.compiled("Survey", 80, tmp_path) == code
    assert file.stat().st_size == written.st_size
    assert compiler.compiled("Survey", 80, file / "not a folder") == code


@pytest.mark.parametrize(
    ("driver", "capability", "device", "problem"),
    [
        (0, 9, "CUDA0", "no NVIDIA driver is installed; install 580"),
        (12040, 9, "CUDA0", "is for CUDA 12.4, and 13 is needed; install 580"),
        (13000, 6, "CUDA0", "Card has compute capability 6.1, and 7.5 is needed"),
        (13000, 9, "CUDA1", "no device CUDA1; use one of: cpu, CUDA0$"),
    ],
)
def test_a_gpu_that_cannot_be_used(driver, capability, device, problem, monkeypatch, tmp_path):
    properties = {"name": b"Card", "major": capability, "minor": 1, "totalGlobalMem": 2**33}
    monkeypatch.setattr(runtime, "driverGetVersion", lambda: driver)
    monkeypatch.setattr(runtime, "getDeviceCount", lambda: 1)
    monkeypatch.setattr(runtime, "getDeviceProperties", lambda index: properties)
    with pytest.raises(StrettoError, match=problem):
        finding.open_gpu(device, tmp_path)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy.cuda", None)
    with pytest.raises(StrettoError, match=r"a GPU needs the extra `cuda`: run .*cupy-cuda13x"):
        finding.cards()


def test_the_command_ends_with_one_line():
    done = run_stretto("serve", "-m", TINY, "--port", 0, "--device", "CUDA99")
    assert done.returncode == 1 and len(done.stderr.splitlines()) == 1, done.stderr
    assert run_stretto("--list-devices").stdout.startswith("cpu: ")
