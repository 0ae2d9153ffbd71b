"""Compiles a kernel with NVRTC, which needs no device, and keeps the result on disk."""

from contextlib import suppress
from functools import cache
from pathlib import Path

from cupy.cuda import nvrtc

from stretto.core.checksum import CHECKSUM_BYTES, checksum
from stretto.core.errors import StrettoError
from stretto.core.replacing import replacing

SOURCES = Path(__file__).with_name("kernels")
_OPTIONS = "--std=c++20", "--device-as-default-execution-space"


@cache
def sources() -> dict[str, str]:
    return {path.name: path.read_text() for path in sorted(SOURCES.glob("*.cu*"))}


@cache
def version() -> bytes:
    """Changes with anything that may change a kernel's bits."""
    return checksum(repr((sources(), _OPTIONS, nvrtc.getVersion())).encode())


def compiled(kernel: str, capability: int, folder: Path) -> bytes:
    """A file that is damaged, or cannot be written, only costs time."""
    path = folder / checksum(version(), f"{kernel} {capability}".encode()).hex()
    with suppress(OSError):
        content = path.read_bytes()
        if checksum(code := content[CHECKSUM_BYTES:]) == content[:CHECKSUM_BYTES]:
            return code
    code = _compile(kernel, capability)
    with suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(checksum(code) + code)
    return code


def _compile(kernel: str, capability: int) -> bytes:
    files = sources() | {"kernel.cuh": f"using Kernel = {kernel};\n"}
    headers = [[text.encode() for text in texts] for texts in (files.values(), files)]
    program = nvrtc.createProgram(files["kernel.cu"], "kernel.cu", *headers)
    try:
        nvrtc.compileProgram(program, [*_OPTIONS, f"--gpu-architecture=sm_{capability}"])
        return bytes(nvrtc.getCUBIN(program))
    except nvrtc.NVRTCError:
        log = " ".join(nvrtc.getProgramLog(program).split())
        raise StrettoError(f"the kernel {kernel} does not compile: {log[:2000]}") from None
    finally:
        nvrtc.destroyProgram(program)
