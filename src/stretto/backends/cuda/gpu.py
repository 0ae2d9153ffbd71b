"""A `Device` through CuPy. Open it with `finding.open_gpu`."""

import ctypes
import weakref
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cupy
import numpy as np
from cupy.cuda import cublas, driver, runtime
from numpy.typing import NDArray

from stretto.backends.cuda import compiler
from stretto.backends.cuda.device import THREADS, Address, Launch, Memory, packed

_OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation
_ONE_AND_ZERO = np.array([1, 0], np.float32)


class _Allocation(NamedTuple):
    address: Address
    owner: Any


class Gpu:
    def __init__(self, index: int, kernel_folder: Path) -> None:
        properties = runtime.getDeviceProperties(index)
        self._capability = 10 * properties["major"] + properties["minor"]
        self.name = f"CUDA{index}, {properties['name'].decode()}"
        self.processors = properties["multiProcessorCount"]
        self.version = compiler.version()
        self._index, self._folder = index, kernel_folder
        self._functions: dict[str, int] = {}
        self._enter()
        # Not the default stream, which `peek` uses while this one may be in a capture
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self._cublas = cublas.create()  # the one that CuPy keeps ends with this thread
        weakref.finalize(self, cublas.destroy, self._cublas)

    def free_bytes(self) -> int:
        self._enter()
        return int(runtime.memGetInfo()[0])

    def allocate(self, size: int) -> Memory:
        self._enter()
        try:
            memory = cupy.cuda.Memory(max(size, 1))
        except runtime.CUDARuntimeError as error:
            if error.status != _OUT_OF_MEMORY:
                raise
            raise MemoryError(f"{size} bytes on {self.name}") from None
        runtime.memsetAsync(memory.ptr, 0, size, self._stream.ptr)
        return _Allocation(Address(memory.ptr), memory)

    def pinned(self, size: int) -> NDArray[Any]:
        self._enter()
        return np.frombuffer(cupy.cuda.alloc_pinned_memory(size), np.uint8, size)

    def upload(self, to: Address, array: NDArray[Any]) -> None:
        self._queue_copy(to, array.ctypes.data, array.nbytes, runtime.memcpyHostToDevice)

    def download(self, source: Address, array: NDArray[Any]) -> None:
        self._queue_copy(array.ctypes.data, source, array.nbytes, runtime.memcpyDeviceToHost)
        self.wait()

    def peek(self, source: Address, array: NDArray[Any]) -> None:
        self._enter()
        runtime.memcpy(array.ctypes.data, source, array.nbytes, runtime.memcpyDeviceToHost)

    def copy(self, to: Address, source: Address, size: int) -> None:
        self._queue_copy(to, source, size, runtime.memcpyDeviceToDevice)

    def launch(self, launch: Launch) -> None:
        kernel, blocks, arguments = launch
        if blocks:
            function = self._functions.get(kernel) or self._load(kernel)
            parameters = (ctypes.c_char_p * 1)(packed(arguments))
            shape, stream = (blocks, 1, 1, THREADS, 1, 1), self._stream.ptr
            driver.launchKernel(function, *shape, 0, stream, ctypes.addressof(parameters), 0)

    def multiply(self, x: Address, weights: Address, out: Address, shape: tuple[int, ...]) -> None:
        (tokens, outputs, inputs), one = shape, _ONE_AND_ZERO.ctypes.data
        with self._stream:  # CuPy gives cuBLAS the current one
            cublas.gemmEx(  # its matrices go by column, so this is out.T = weights @ x.T
                *(self._cublas, cublas.CUBLAS_OP_T, cublas.CUBLAS_OP_N, outputs, tokens, inputs),
                *(one, weights, runtime.CUDA_R_16F, inputs, x, runtime.CUDA_R_16F, inputs),
                *(one + 4, out, runtime.CUDA_R_32F, outputs),
                *(cublas.CUBLAS_COMPUTE_32F, cublas.CUBLAS_GEMM_DEFAULT),
            )

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        self._stream.begin_capture(runtime.streamCaptureModeRelaxed)
        try:
            work()
        finally:
            graph = self._stream.end_capture()
        return partial(graph.launch, self._stream)

    def wait(self) -> None:
        self._stream.synchronize()

    def _enter(self) -> None:
        """Each thread has a current device. All work begins with an allocation or a copy."""
        runtime.setDevice(self._index)

    def _queue_copy(self, to: int, source: int, size: int, kind: int) -> None:
        self._enter()
        runtime.memcpyAsync(to, source, size, kind, self._stream.ptr)

    def _load(self, kernel: str) -> int:
        module = driver.moduleLoadData(compiler.compiled(kernel, self._capability, self._folder))
        self._functions[kernel] = driver.moduleGetFunction(module, "run")
        return self._functions[kernel]
