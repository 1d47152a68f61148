"""Every flood here is bounded, so that it is harmless even where no limit stops it."""

import resource
import secrets
import shutil

import pytest

from nyx_orch.backends.contract import DEFAULT_OPEN_FILES, MIB, Exited, Limit, RunOptions
from support.backends import TIERS, opened, python, run, run_forked
from support.host import lacking
from support.processes import carrying

_LIMITS = {"memory": 64 * MIB, "pids": 20, "open_files": 64, "disk": 4 * MIB}
_PRELUDE = "import contextlib, ctypes, mmap, os, threading, time\n"
# A limit must be reported even to a caller that swallows every error.
FLOODS = {
    "a-spike": (Limit.MEMORY, "b'x' * (100 << 20)"),
    "workers-together": (Limit.MEMORY, "os.fork(); os.fork(); held = b'x' * (30 << 20); time.sleep(HOLD)"),
    "shared-memory": (
        Limit.MEMORY,
        "m = mmap.mmap(-1, 100 << 20); m[::4096] = bytes(25600); time.sleep(HOLD)",
    ),
    "forks": (Limit.PIDS, "[os.fork() for _ in range(6)]; time.sleep(HOLD)"),
    "forks-left-behind": (Limit.PIDS, "[os.fork() or (time.sleep(HOLD), os._exit(0)) for _ in range(30)]"),
    "threads": (Limit.PIDS, "[threading.Timer(HOLD, int).start() for _ in range(40)]"),
    "descriptors": (
        Limit.OPEN_FILES,
        "with contextlib.suppress(OSError): [os.dup(0) for _ in range(100)]\ntime.sleep(HOLD)",
    ),
    "one-file": (Limit.DISK, "open('file', 'wb').write(bytes(8 << 20))"),
    "many-files": (
        Limit.DISK,
        "[open(f'{os.environ[\"TMPDIR\"]}/{n}', 'w').write('x' * 99999) for n in range(80)]",
    ),
    "a-closed-folder": (Limit.DISK, "os.mkdir('d', 0o300); open('d/file', 'wb').write(bytes(40 << 20))"),
    "a-deleted-file": (
        Limit.DISK,
        "file = open('file', 'wb'); os.unlink('file'); file.write(bytes(8 << 20)); time.sleep(HOLD)",
    ),
    "a-memfd": (
        Limit.DISK,
        "os.write(ctypes.CDLL(None).memfd_create(b'file', 0), bytes(8 << 20)); time.sleep(HOLD)",
    ),
}


@pytest.fixture(scope="module", params=TIERS)
def cage(request):
    with opened(request.param) as backend:
        yield backend


@pytest.mark.parametrize("name", FLOODS)
def test_reaching_a_limit_is_reported(cage, tmp_path, name):
    limit, flood = FLOODS[name]
    mark = secrets.token_hex(8)
    outcome = run(
        cage, python(f"{_PRELUDE}HOLD = 20\n{flood}", tmp_path, mark, **{limit.value: _LIMITS[limit.value]})
    )
    assert outcome.limits_reached == (limit,), outcome
    assert carrying(mark) == []


def test_a_forked_run_has_the_same_limits(tmp_path):
    floods = FLOODS | {"shared-files": (Limit.DISK, "open('/dev/shm/file', 'wb').write(bytes(8 << 20))")}
    with opened("namespaces") as backend:
        for name, (limit, flood) in floods.items():
            options = python(f"{_PRELUDE}HOLD = 20\n{flood}", tmp_path, **{limit.value: _LIMITS[limit.value]})
            assert run_forked(backend, options).limits_reached == (limit,), name


@pytest.mark.parametrize("name", FLOODS)
def test_each_flood_succeeds_without_a_sandbox_which_says_so(tmp_path, name):
    with opened("process") as backend:
        outcome = run(backend, python(f"{_PRELUDE}HOLD = 0\n{FLOODS[name][1]}", tmp_path, **_LIMITS))
    assert (outcome.status, outcome.limits_reached, len(outcome.refusals)) == (Exited(0), (), 4)


def test_a_run_within_its_limits_is_left_alone(cage, tmp_path):
    (tmp_path / "large").write_bytes(bytes(8 * MIB))
    # Forked workers share the 30 MiB, and the workspace's own files are not written.
    script = "held = b'x' * (30 << 20); open('file', 'w').write('x'); os.fork(); os.fork(); time.sleep(0.4)"
    outcome = run(cage, python(_PRELUDE + script, tmp_path, **_LIMITS))
    assert (outcome.status, outcome.limits_reached, outcome.refusals) == (Exited(0), (), ())


def test_fixtures_count_against_the_memory_of_no_run(cage, tmp_path):
    fixtures = {f"file-{number}": bytes([number]) * MIB for number in range(80)}
    for files in (fixtures, {}, {}, {}):
        outcome = run(cage, python("pass", tmp_path, files=files, memory=64 * MIB))
        assert (outcome.status, outcome.limits_reached) == (Exited(0), ())


def test_no_runs_peak_of_memory_holds_an_earlier_runs_fixtures(cage, tmp_path):
    # After a few rounds, malloc keeps what it once gave back to the kernel.
    for count in (20, 20, 20, 80, 80, 80):
        run(cage, python("pass", tmp_path, files={f"file-{n}": bytes([n]) * MIB for n in range(count)}))
    show = python("import resource; print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)", tmp_path)
    assert max(int(run(cage, show).stdout.data) for _ in range(6)) * 1024 < 40 * MIB


def test_each_run_gets_its_own_limits_whatever_ran_before(cage, tmp_path):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    script = "import resource; print(*resource.getrlimit(resource.RLIMIT_NOFILE))"
    for asked in (None, None, 5000, 64, None, 5000) * 2:
        wanted = min(asked or DEFAULT_OPEN_FILES, most)
        outcome = run(cage, python(script, tmp_path, open_files=asked))
        assert outcome.stdout.data.decode() == f"{wanted} {wanted}\n"


def test_there_is_a_limit_by_default(cage, tmp_path):
    script = "threading.stack_size(1 << 18); [threading.Timer(9, int).start() for _ in range(600)]"
    assert run(cage, python(_PRELUDE + script, tmp_path)).limits_reached == (Limit.PIDS,)


def test_node_starts_under_a_small_memory_limit(cage, tmp_path):
    if not shutil.which("node"):
        lacking("node")
    outcome = run(cage, RunOptions(argv=("node", "-p", "6 * 7"), workspace=tmp_path, memory=128 * MIB))
    assert (outcome.stdout.data, outcome.limits_reached) == (b"42\n", ())
