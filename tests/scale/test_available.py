"""The memory that is available, read from made-up /proc and /sys folders."""

import pytest

from fiberfuse.runtime import memory

GB = 10**9
SYSTEM = {"proc/meminfo": "MemTotal: 64000000 kB\nMemFree: 1000 kB\nMemAvailable: 8000000 kB\n"}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8_192_000_000),
        ({"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/memory.max": "max\n"}, 8_192_000_000),
        (
            {
                "proc/self/cgroup": "0::/jobs/7\n",
                "sys/fs/cgroup/jobs/7/memory.max": f"{5 * GB}\n",
                "sys/fs/cgroup/jobs/7/memory.current": f"{GB}\n",
                "sys/fs/cgroup/jobs/memory.max": f"{6 * GB}\n",
                "sys/fs/cgroup/jobs/memory.current": f"{5 * GB}\n",
                "sys/fs/cgroup/jobs/memory.stat": f"anon 9\ninactive_file {GB}\nactive_file 5\n",
            },
            2 * GB + 5,
        ),
        (
            # Inside a container, the group's own folder is mounted at the top.
            {
                "proc/self/cgroup": "5:cpu,cpuacct:/x\n4:memory:/docker/abc\n0::/\n",
                "sys/fs/cgroup/memory/memory.limit_in_bytes": f"{3 * GB}\n",
                "sys/fs/cgroup/memory/memory.usage_in_bytes": f"{2 * GB}\n",
                "sys/fs/cgroup/memory/memory.stat": "inactive_file 1\ntotal_inactive_file 70\n",
            },
            GB + 70,
        ),
    ],
)
def test_the_tightest_limit_counts(tmp_path, files, expected):
    for name, text in (SYSTEM | files).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory.free_bytes(str(tmp_path)) == expected


def test_the_default_ignores_small_changes_and_never_exceeds_what_is_free():
    gauge, readings = memory._Gauge(), []
    for free in (10 * GB, 9.8 * GB, 10.3 * GB, 9.9 * GB, 4 * GB, 20 * GB):
        gauge.settle(free)
        readings.append(gauge.nbytes)
        assert 0.6 * free < gauge.nbytes < free
    assert len(set(readings[:4])) == 1
