"""Cores and memory, on made-up /sys and /proc trees."""

import os

import pytest

from stretto.core.machine import available_memory, usable_cores


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Eight cores of two threads each, and the given files."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)

    def build(files):
        topology = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
        siblings = {topology.format(cpu): f"{cpu % 8},{cpu % 8 + 8}" for cpu in range(16)}
        for name, text in (siblings | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        return tmp_path

    return build


def test_two_threads_of_a_core_count_once(machine, monkeypatch):
    assert usable_cores(machine({})) == 8
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 8})
    assert usable_cores(machine({})) == 2


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"a/cpu.max": "350000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ({"cpu.max": "50000 100000"}, 1),
        ({"cpu,cpuacct/cpu.cfs_quota_us": 200000, "cpu,cpuacct/cpu.cfs_period_us": 100000}, 2),
        ({"cpu,cpuacct/cpu.cfs_quota_us": -1, "cpu,cpuacct/cpu.cfs_period_us": 100000}, 8),
    ],
)
def test_a_quota_limits_the_cores(machine, files, cores):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    assert usable_cores(machine(files | {"proc/self/cgroup": "3:cpu,cpuacct:/c\n0::/a/b"})) == cores


def test_a_container_limits_the_memory_but_its_file_cache_does_not(machine):
    group = {"memory.max": 9000, "memory.stat": "anon 1000\nfile 7000"}
    files = {f"sys/fs/cgroup/{name}": text for name, text in group.items()}
    assert available_memory(machine(files | {"proc/self/cgroup": "0::/"})) == 8000
