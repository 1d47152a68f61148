"""Specs as people and their editors save them."""

import json
import sys

import pytest

from nyx_orch.orchestrator.permissions import Permissions
from nyx_orch.orchestrator.spec.parse.schema import schema_text
from nyx_orch.orchestrator.spec.problems import InvalidSpecs
from nyx_orch.orchestrator.spec.read.cases import Overrides
from nyx_orch.orchestrator.spec.read.loader import load_specs
from support.command import nyx
from support.specs import PLAIN, errors, harness, load, save

ACCENTED = PLAIN.replace("payload: bad", "payload: |\n  café\n  b")


def payload_of(loaded):
    (case,) = loaded.cases
    return case.current.steps[0].payloads[0].sample.text


@pytest.mark.parametrize(
    "data",
    [
        ACCENTED.encode(),
        ACCENTED.encode("utf-8-sig"),
        ACCENTED.replace("\n", "\r\n").encode(),
        ACCENTED.replace("\n", "\r").encode(),
        ACCENTED.replace("\n", "\r\n").encode("utf-16"),
        ACCENTED.encode("utf-16-le"),
        ACCENTED.encode("utf-16-be"),
        ACCENTED.encode("utf-32"),
        ACCENTED.encode("utf-32-le"),
        ACCENTED.encode("utf-32-be"),
        f"%YAML 1.2\n---\n{ACCENTED}...\n".encode(),
        f"---\n# nothing\n---\n{ACCENTED}---\n".encode(),
        ACCENTED.rstrip().encode(),
    ],
    ids=range(13),
)
def test_encodings_line_ends_and_markers_change_nothing(tmp_path, data):
    assert payload_of(load(tmp_path, data)) == "café\nb\n"


@pytest.mark.parametrize(
    "options", [{}, {"indent": "\t"}, {"ensure_ascii": False}, {"separators": (",", ":")}]
)
def test_json_keeps_every_character(tmp_path, options):
    payload = "😀 \\ud83d\\ude00 \x85 \u2028  / é\x7f"
    assert payload_of(load(tmp_path, json.dumps(harness(payload=payload), **options), "spec.json")) == payload


@pytest.mark.parametrize(
    "typed",
    [
        "no",
        "007",
        "3.10",
        "2024-01-01",
        "1e3",
        "0x10",
        "~",
        "true",
        "1.5",
        "-0",
        "1_000",
        "12:30",
        "Null",
    ],
)
def test_a_scalar_is_the_text_as_typed(tmp_path, typed):
    assert payload_of(load(tmp_path, PLAIN.replace("payload: bad", f"payload: {typed}"))) == typed
    through_a_variable = PLAIN.replace(
        "payload: bad", f"vars:\n  v: {typed}\npayload: {{template: '{{{{ vars.v }}}}'}}"
    )
    assert payload_of(load(tmp_path, through_a_variable)) == typed


def test_anchors_and_merge_keys(tmp_path):
    text = "x-a: &a {timeout: 5s, pids: 7}\nx-b: &b {timeout: 6s, cwd: .}\nsandbox: {<<: [*a, *b], pids: 9}\n"
    sandbox = load(tmp_path, PLAIN + text).cases[0].current.sandbox
    assert (sandbox.timeout, sandbox.pids) == (5, 9)


@pytest.mark.parametrize(
    ("old", "new", "line", "says"),
    [
        ("  lang", "\tlang", 5, "tabs"),
        ("payload: bad", "payload: {{ canary }}", 7, "quoted"),
        ("payload: bad", "payload: {{ canary }}/x", 7, "quote"),
        ("print(@PAYLOAD)", "@PAYLOAD", 6, "quoted"),
        ("print(@PAYLOAD)", "if @PAYLOAD: print(1)", 6, "quote"),
        ("python", "\uff50\uff59\uff54\uff48\uff4f\uff4e", 5, "did you mean `python`"),
        ("python", "Python", 5, "did you mean `python`"),
        ("payload: bad", "payload: #bad", 7, "has no value"),
        ("payload: bad", "payload: &whoami", 7, "has no value"),
        ("payload: bad", "payload:\n- a\n- #{7*7}", 9, "has no value"),
        ("payload: bad", "payload:\xa0bad", 7, "no-break space"),
        ("name: one", "name:\xa0one", 3, "no-break space"),
        ("apiVersion: ", "apiVersion:\xa0", 1, "no-break space"),
        ("  lang: ", "  lang:\u202f", 5, "narrow no-break space"),
        ("  lang: ", "  lang\uff1a", 5, "fullwidth colon"),
        ("\n  ", "\n\xa0\xa0", 5, "no-break space"),
        ("control:", "\ufeffcon\u200btrol:", 8, "zero width"),
        ("{output_contains: bad}", "{output_contains:\xa0bad}", 9, "no-break space"),
        ("{output_contains: bad}", "\n  output_contains: bad\xa0", 10, "no-break space"),
        ("{output_contains: bad}", "\n  output_contains: bad\xa0# why", 10, "no-break space"),
        ("{output_contains: bad}", "\n  output_contains: \u201c{{ canary }}\u201d", 10, "quotation mark"),
        ("{output_contains: bad}", "{output_contains: \u201c{{ canary }}\u201d}", 9, "quotation mark"),
        ("payload: bad", "payload:\n  hex:\xa0ff", 8, "no-break space"),
        ("payload: bad", "payload:\n  -\xa0a", 8, "no-break space"),
        ("payload: bad", "payload:\n\u2013 a", 8, "en dash"),
        ("payload: bad", "payload: *bad", 7, "quote"),
        ("payload: bad", "payload: !bad x", 7, "tag"),
        ("payload: bad", "payload: !!python/object/apply:os.getpid []", 7, "tag"),
        ("payload: bad", 'payload: "..\\q"', 7, "single quotes"),
        ("payload: bad", "payload: a\x1bb", 7, "\\u001b"),
        ("payload: bad", "payload: a\x85b", 7, "U+0085"),
        ("payload: bad", "payload: a\npayload: b", 8, "twice"),
        ("payload: bad", "payload: &a [*a]", 7, "anchor"),
    ],
)
def test_a_slip_gets_a_message_that_names_its_cause(tmp_path, old, new, line, says):
    (problem,) = errors(tmp_path, PLAIN.replace(old, new))
    assert problem.place.line == line
    assert says in f"{problem.message} {problem.hint}"


def test_such_characters_may_stand_in_quotes_in_prose_and_inside_text(tmp_path):
    prose = "description: \u201cQuoted\u201d\xa0\n# a\xa0comment\n"
    for typed in ('"admin\u200b"', "10\xa0km", "\u2019 OR 1=1"):
        assert payload_of(load(tmp_path, prose + PLAIN.replace("bad\n", f"{typed}\n"))) == typed.strip('"')


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_a_harness_file_is_read_however_it_was_saved(tmp_path, encoding):
    save(tmp_path, "print('é')\r\n@PAYLOAD".encode(encoding), "poc.py")
    (case,) = load(tmp_path, harness(None, code={"file": "poc.py"})).cases
    assert case.current.steps[0].action.script.invoke.startswith("print('é')\n")


@pytest.mark.parametrize("at", [0, 1, 9])
def test_a_comment_in_json_is_named(tmp_path, at):
    lines = json.dumps(harness(payload=["a // b", "c"]), indent=2).splitlines()
    lines.insert(at, "// why")
    (problem,) = errors(tmp_path, "\n".join(lines), name="spec.json")
    assert (problem.place.line, problem.message) == (at + 1, "JSON has no comments")


def test_a_null_title_is_no_title(tmp_path):
    assert not load(tmp_path, PLAIN + "finding: {title: null}").cases[0].subject.finding.title


@pytest.mark.skipif(sys.platform == "darwin", reason="file names are always UTF-8 on macOS")
def test_a_path_that_the_locale_cannot_spell_is_no_crash(tmp_path):
    save(tmp_path, harness(workspace="zoë"))
    only_ascii = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = nyx("validate", ".", cwd=tmp_path, env=only_ascii)
    assert done.returncode == 2
    assert "LC_ALL=C.UTF-8" in done.stderr


def test_a_legacy_encoding_is_not_guessed(tmp_path):
    (problem,) = errors(tmp_path, ACCENTED.encode("cp1252"))
    assert (problem.place.line, problem.place.column, problem.hint) == (8, 6, "save the file as UTF-8")


def found_in(folder):
    loaded = load_specs([str(folder)], Permissions(current_folder=folder), Overrides())
    return [case.subject.name for case in loaded.cases]


def test_a_folder_gives_its_specs_and_nothing_else(tmp_path):
    save(tmp_path, harness(name="a"), "a b, c: d/é.YML")
    save(tmp_path, json.dumps(harness(name="b")), "b.json")
    save(tmp_path, PLAIN.encode("utf-16"), ".security/c.yaml")
    save(tmp_path, "services: {web: [", "compose.yaml")
    save(tmp_path, b"\xff\x00\xfe", "binary.json")
    save(tmp_path, PLAIN, "node_modules/x/spec.yaml")
    save(tmp_path, schema_text("spec"), "spec.schema.json")
    save(tmp_path, '{"schema_version": 1, "results": [{"kind": "Chain"}]}', "report.json")
    assert sorted(found_in(tmp_path)) == ["a", "b", "one"]


@pytest.mark.parametrize("text", ["kind: Chain\n  oops: [", "apiVersion: nyx-orch/v2\n", "kind: 'Harness'\n"])
def test_a_broken_spec_in_a_folder_is_never_passed_over(tmp_path, text):
    save(tmp_path, PLAIN)
    save(tmp_path, text, "broken.yaml")
    with pytest.raises(InvalidSpecs, match=r"broken\.yaml"):
        found_in(tmp_path)


def test_finding_no_spec_is_an_error(tmp_path):
    with pytest.raises(InvalidSpecs, match="no spec was found"):
        found_in(tmp_path)


@pytest.mark.parametrize("between", ["---\n", "...\n%YAML 1.2\n--- # two\n\n", "---\n# none\n---\n"])
def test_a_later_spec_of_a_file_has_its_own_places(tmp_path, between):
    text = PLAIN + between + PLAIN.replace("one", "two").replace("python", "perl")
    (problem,) = errors(tmp_path, text)
    assert (problem.place.source_line, problem.place.column) == ("  lang: perl", 9)
