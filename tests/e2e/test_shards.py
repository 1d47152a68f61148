"""`--shard`, `--durations`, and the merge of shards by `report`."""

import json

import pytest

from support.command import apply, nyx
from support.specs import harness, save

SPECS = 9


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With the records of three shards."""
    folder = tmp_path_factory.mktemp("shards")
    save(folder, harness("echo @PAYLOAD", "sh", matrix={"n": list(range(SPECS))}), "specs/spec.yaml")
    for number in (1, 2, 3):
        apply("specs", "--shard", f"{number}/3", "--out", f"shard-{number}", cwd=folder)
    return folder


def numbers(results):
    return sorted(result["matrix"]["n"] for result in results)


def merged(folder):
    return nyx("report", "shard-1", "shard-2", "shard-3", "--format", "json", cwd=folder)


def test_merged_shards_hold_each_spec_once(folder):
    done = merged(folder)
    assert (done.returncode, numbers(json.loads(done.stdout)["results"])) == (0, list(range(SPECS)))


def test_a_missing_shard_fails_the_merge(folder):
    done = nyx("report", "shard-1", "shard-3", cwd=folder)
    assert done.returncode != 0
    assert "missing" in done.stderr + done.stdout


def test_an_earlier_report_balances_the_shards(folder):
    report = json.loads(merged(folder).stdout)
    for result in report["results"]:
        result["duration"] = 100 if result["matrix"]["n"] == 4 else 1
    (folder / "earlier.json").write_text(json.dumps(report))
    shards = [
        apply("specs", "--shard", f"{n}/2", "--durations", "earlier.json", cwd=folder)[1] for n in (1, 2)
    ]
    assert list(map(numbers, shards)) == [[4], [0, 1, 2, 3, 5, 6, 7, 8]]


def test_a_shard_with_nothing_in_it_passes_and_is_merged(tmp_path):
    save(tmp_path, harness("echo @PAYLOAD", "sh"), "specs/spec.yaml")
    runs = [apply("specs", "--shard", f"{n}/3", "--out", f"shard-{n}", cwd=tmp_path) for n in (1, 2, 3)]
    assert sorted((code, len(results)) for code, results in runs) == [(0, 0), (0, 0), (0, 1)]
    assert merged(tmp_path).returncode == 0


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        *((("--shard", wrong), "I from 1 to N") for wrong in ("0/3", "4/3", "1/0", "2", "a/b")),
        (("--durations", "shard-1"), "needs --shard"),
        (("--shard", "1/2", "--durations", "nothing.json"), "cannot read nothing.json"),
    ],
)
def test_wrong_usage_runs_nothing(folder, flags, said):
    done = nyx("apply", "specs", *flags, cwd=folder)
    assert done.returncode == 2
    assert said in done.stderr
