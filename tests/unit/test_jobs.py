import pytest

from ortbuild.compile.jobs import jobs_for

GB = 10**9
VERSION_1 = "4:memory:/docker/a\n3:cpu,cpuacct:/docker/a\n"


@pytest.mark.parametrize(
    ("free", "groups", "files", "jobs"),
    [
        (500 * GB, "", {}, 64),
        (9 * GB, "", {}, 4),
        (1 * GB, "", {}, 1),
        (500 * GB, "0::/\n", {"cpu.max": "max 100000", "memory.max": "max"}, 64),
        (500 * GB, "0::/\n", {"cpu.max": "250000 100000"}, 3),
        (500 * GB, "0::/\n", {"memory.max": 13 * GB, "memory.stat": f"anon {2 * GB}\nfile {10 * GB}\n"}, 5),
        (500 * GB, "0::/ci/job\n", {"ci/memory.max": 4 * GB, "ci/job/memory.max": "max"}, 2),
        (500 * GB, VERSION_1, {"memory/memory.limit_in_bytes": 6 * GB}, 3),
        (500 * GB, VERSION_1, {"cpu,cpuacct/cpu.cfs_quota_us": 200, "cpu,cpuacct/cpu.cfs_period_us": 100}, 2),
        (500 * GB, VERSION_1, {"cpu,cpuacct/cpu.cfs_quota_us": -1, "cpu,cpuacct/cpu.cfs_period_us": 100}, 64),
    ],
)
def test_jobs_follow_the_tightest_limit(tmp_path, free, groups, files, jobs):
    named = {f"sys/fs/cgroup/{name}": value for name, value in files.items()}
    for name, value in (named | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(value))
    assert jobs_for(64, free, tmp_path) == jobs
