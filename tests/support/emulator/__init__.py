"""A `Device` that runs the CUDA kernels on the CPU, compiled as C++.

It is stricter than a GPU where it can be. The page after each allocation is out of bounds, and the
bytes before it are checked. A misaligned load or an index past a local array traps. Threads that
disagree about a barrier fail their launch. It says nothing of PTX, CuPy, real races or speed.
"""

import ctypes
import mmap
import os
import subprocess
import tempfile
import weakref
from functools import cache
from pathlib import Path

import numpy as np

from stretto.backends import cuda
from stretto.backends.cuda.device import Address, packed, round_up
from stretto.core.checksum import checksum
from stretto.core.machine import cpu_name

_OWN, _KERNELS = Path(__file__).parent, Path(cuda.__file__).with_name("kernels")
_BUILT = Path(__file__).parents[3] / "build" / "emulator"
_COMPILER = "g++ -std=c++20 -march=native -shared -fPIC -fno-strict-aliasing -w"
_TRAPS = "-O1 -fsanitize=alignment,bounds,shift-exponent -fsanitize-undefined-trap-on-error"
_ENTRY = """
extern "C" int size() { return sizeof(Kernel); }
extern "C" void thread(const void* arguments) { run(*static_cast<const Kernel*>(arguments)); }
"""
_GUARD = 0xA5


class Memory:
    def __init__(self, size):
        inner = round_up(size + 256, mmap.PAGESIZE)
        self.bytes = np.frombuffer(mmap.mmap(-1, inner + mmap.PAGESIZE), np.uint8)
        end = ctypes.c_void_p(self.bytes.ctypes.data + inner)
        assert ctypes.CDLL(None).mprotect(end, mmap.PAGESIZE, 0) == 0
        self.size, start = size, inner - round_up(size, 16)
        self.address = Address(self.bytes.ctypes.data + start)
        self.before = self.bytes[start - 256 : start]
        self.before[:] = _GUARD


class Emulator:
    name, version = "an emulated GPU", b""

    def __init__(self, processors=1, memory=2**31):
        self.processors, self.memory = processors, memory
        self.kernels, self.calls = set(), []  # all that have run; and what the host has asked for
        self._allocations, self._graph = weakref.WeakSet(), None

    def free_bytes(self):
        return self.memory - sum(each.size for each in self._allocations)

    def allocate(self, size):
        self._note("allocate")
        if size > self.free_bytes():
            raise MemoryError
        self._allocations.add(memory := Memory(size))
        return memory

    def pinned(self, size):
        return np.empty(size, np.uint8)

    def upload(self, to, array):
        self._note("upload")
        assert array.flags.c_contiguous
        ctypes.memmove(to, array.ctypes.data, array.nbytes)

    def download(self, source, array):
        self.peek(source, array)
        self.wait()

    def peek(self, source, array):
        ctypes.memmove(array.ctypes.data, source, array.nbytes)

    def copy(self, to, source, size):
        self._note("copy")
        ctypes.memmove(to, source, size)

    def launch(self, launch):
        if launch.blocks:
            frozen = launch.kernel, int(launch.blocks), packed(launch.arguments)
            if self._graph is None:
                self._note("launch")
                self._run(*frozen)
            else:
                self._graph.append(frozen)

    def multiply(self, x, weights, out, shape):
        self._note("multiply")
        tokens, outputs, inputs = shape
        x, weights = _array(x, tokens, inputs, "f2"), _array(weights, outputs, inputs, "f2")
        _array(out, tokens, outputs, "f4")[:] = x.astype("f4") @ weights.astype("f4").T

    def capture(self, work):
        self._graph = launches = []
        try:
            work()
        finally:
            self._graph = None

        def replay():
            self._note("graph")
            for launch in launches:
                self._run(*launch)

        return replay

    def wait(self):
        self._note("wait")

    def check_guards(self):
        assert all((each.before == _GUARD).all() for each in self._allocations)

    def _note(self, call):
        assert self._graph is None, f"a capture cannot {call}"
        self.calls.append(call)

    def _run(self, kernel, blocks, arguments):
        library = _kernel(kernel)
        assert library.size() == len(arguments), kernel
        assert _threads().run_grid(library.thread, arguments, blocks), f"{kernel} has diverged"
        self.kernels.add(kernel)


def _array(address, rows, columns, kind):
    memory = (ctypes.c_char * (rows * columns * np.dtype(kind).itemsize)).from_address(address)
    return np.frombuffer(memory, kind).reshape(rows, columns)


@cache
def _threads():
    library = ctypes.PyDLL(_built("threads.cpp", "-O3"), ctypes.RTLD_GLOBAL)  # it keeps the GIL
    library.run_grid.restype = ctypes.c_bool
    return library


@cache
def _kernel(kernel):
    _threads()
    return ctypes.PyDLL(_built("kernel.cu", _TRAPS, f"using Kernel = {kernel};"))


@cache
def _sources():
    paths = *_KERNELS.glob("*.cu*"), *_OWN.glob("ptx.cuh"), *_OWN.glob("threads.*")
    files = {path.name: path.read_text() for path in sorted(paths, key=lambda p: p.parent == _OWN)}
    return dict(sorted(files.items())) | {"kernel.cu": files["kernel.cu"] + _ENTRY}


def _built(main, flags, alias=""):
    files, command = _sources() | {"kernel.cuh": alias}, f"{_COMPILER} {flags} -x c++ {main}"
    path = _BUILT / f"{checksum(repr((files, command, cpu_name())).encode()).hex()}.so"
    if not path.exists():
        _BUILT.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_BUILT) as folder:
            for name, text in files.items():
                Path(folder, name).write_text(text)
            subprocess.run(command.split(), cwd=folder, check=True)
            Path(folder, "a.out").replace(path)
    return os.fspath(path)
