import pytest

from nyx_orch.backends.contract import Output
from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.conditions.ending import ExitCode, RaisedOneOf, Signal, SlowerThan
from nyx_orch.orchestrator.conditions.json_value import JsonValue
from nyx_orch.orchestrator.conditions.log_and_callback import Callback, LogContains
from nyx_orch.orchestrator.conditions.logic import AllOf, AnyOf, Not
from nyx_orch.orchestrator.conditions.search.matching import CannotTell, extract
from nyx_orch.orchestrator.conditions.sink_probe import ServiceFileProbe, SinkProbe
from nyx_orch.orchestrator.conditions.status_and_headers import HttpHeader, HttpStatus
from nyx_orch.orchestrator.conditions.text import OutputContains, OutputMatches, StderrContains
from nyx_orch.orchestrator.observations import Observation, Raised
from nyx_orch.orchestrator.spec.condition import WatchedEffect
from nyx_orch.orchestrator.spec.model import Extractor


def json_equals(path, value, as_text=False):
    return JsonValue(path, (value,), as_text)


SEEN = Observation(
    output=Output(b'{"a": [true, 1, null, "5"],\n"b": "x"}'),
    stderr=Output(b"oops"),
    exit_code=1,
    raised=Raised(names=("KeyError", "LookupError")),
    http_headers=(("Set-Cookie", "a=1"), ("set-cookie", "b=2")),
    elapsed=2,
    files={"empty": Output(), "full": Output(b"abc")},
)
EFFECTS = {
    WatchedEffect("callback"): (Output(b"GET /"),),
    WatchedEffect("log", "web"): (Output(b"one"), Output(b"two")),
    WatchedEffect("file", "web", "f"): (Output(),),
    WatchedEffect("file", "web", "empty"): (),
}


@pytest.mark.parametrize(
    ("holding", "failing"),
    [
        (OutputContains('"b"'), OutputContains("oops")),
        (OutputMatches(r'^"b": "\w"}$'), OutputMatches(r"^b")),
        (StderrContains("oops"), StderrContains("true")),
        (SinkProbe("empty"), SinkProbe("missing")),
        (SinkProbe("full", "b"), SinkProbe("empty", "b")),
        (ServiceFileProbe("web", "f"), ServiceFileProbe("web", "empty")),
        (RaisedOneOf(("A", "LookupError")), RaisedOneOf(("Key",))),
        (ExitCode((0, 1)), Signal((1,))),
        (SlowerThan(2), SlowerThan(2.1)),
        (HttpHeader("SET-COOKIE", "b=2"), HttpHeader("Cookie")),
        (json_equals("a[0]", True), json_equals("a[1]", True)),
        (json_equals("a[:2]", [True, 1]), json_equals("a[:2]", [1, 1])),
        (json_equals("a[2]", None), json_equals("missing", None)),
        (json_equals("a[1]", "1", as_text=True), json_equals("a[3]", 5)),
        (LogContains("web", "two"), LogContains("web", "onetwo")),
        (Callback(), Not(Callback())),
    ],
)
def test_each_condition_and_its_combinations(holding, failing):
    def holds(condition):
        return condition.evaluate([SEEN], EFFECTS).holds

    assert (holds(holding), holds(failing)) == (True, False)
    assert (holds(AnyOf((failing, holding))), holds(AllOf((failing, holding)))) == (True, False)
    assert holds(AllOf((holding, Not(failing)))) is True
    assert len(AllOf((holding, Not(failing))).evaluate([SEEN], EFFECTS).evidence) == 2
    assert holding.evaluate([SEEN], EFFECTS).evidence[0].says


@pytest.mark.parametrize("condition", [OutputContains("z"), OutputMatches("z"), json_equals("z", 1)])
def test_cut_output_gives_no_answer_either_way(condition):
    cut = replace(SEEN, output=replace(SEEN.output, truncated=True))
    for asked in (condition, Not(condition)):
        answer = asked.evaluate([cut], None)
        assert (answer.holds, answer.doubts[0].reason) == (None, "output_truncated")
    assert OutputContains("true").evaluate([cut], None).holds


@pytest.mark.parametrize("seen", [[], [Observation(ending="killed")]])
@pytest.mark.parametrize("condition", [ExitCode((0,)), OutputContains("x"), Callback()])
def test_not_makes_no_finding_of_a_step_that_never_ended(seen, condition):
    assert Not(condition).evaluate(seen, None).holds is None


@pytest.mark.parametrize("charset", ["iso-8859-1", "utf-16"])
def test_a_response_is_read_in_its_own_character_set(charset):
    headers = (("Content-Type", f"text/html; charset={charset}"),)
    seen = Observation(output=Output("café".encode(charset)), http_status=200, http_headers=headers)
    assert AllOf((OutputContains("é"), OutputMatches("fé"))).evaluate([seen], None).holds


@pytest.mark.parametrize(
    ("condition", "output"),
    [(OutputMatches(r"^(a|aa)+\1$"), b"a" * 200 + b"!"), (json_equals("a", 1), b"[" * 10**6)],
)
def test_a_search_that_meets_a_limit_is_no_silence(condition, output):
    answer = condition.evaluate([Observation(output=Output(output), exit_code=0)], None)
    assert (answer.holds, answer.doubts[0].reason) == (None, "limit_reached")


@pytest.mark.parametrize(
    ("condition", "output", "wanted"),
    [
        (json_equals("a", 1), b'Notice\n{"a": 1}', None),
        (json_equals("a", 1), b'{"a": 1, "b": ' + b"9" * 5000 + b"}", None),
        (json_equals("a", "é"), '{"a": "é"}'.encode("latin-1"), None),
        (json_equals("a", 1), b'{"a": 1, "b": "\xe9"}', True),
        (json_equals("a", 1), b" \n", False),
        (json_equals("contains(a, 'x')", True), b"{}", False),
        (json_equals("length([?contains(a, 'x')])", 1), b'[{}, {"a": "x"}]', None),
        (json_equals("a", {"b": "19.90"}, as_text=True), b'{"a": {"b": 19.90}}', True),
        (json_equals("a", "1", as_text=True), b'{"a": true}', False),
        (OutputContains("é"), "é".encode("latin-1"), None),
        (OutputMatches(r"\xe9"), "é".encode("latin-1"), None),
        (OutputContains("e"), b"\xff\0\xfe", False),
        (OutputMatches("^a$"), b"\xef\xbb\xbfa\r\n", True),
        (OutputMatches(r"^a\r$"), b"a\r\n", True),
        (OutputMatches(r"^[$]\$[]$]$\r\nb$"), b"$$$\r\nb\r\n", True),
        (OutputMatches("^a$"), b"a\rb\r\n", True),
    ],
    ids=lambda value: str(value)[:30],
)
def test_only_what_was_read_can_say_no(condition, output, wanted):
    assert condition.evaluate([Observation(output=Output(output), exit_code=0)], None).holds is wanted


def test_a_file_that_could_not_be_looked_for_is_neither_there_nor_missing():
    seen = Observation(exit_code=0, files={"f": Output(unreadable="its folder is locked")})
    assert SinkProbe("f").evaluate([seen], None).holds is None


def test_a_time_in_doubt_decides_nothing():
    seen = Observation(exit_code=0, elapsed=1, elapsed_at_most=3)
    assert [SlowerThan(limit).evaluate([seen], None).holds for limit in (1, 2, 4)] == [True, None, False]


def test_an_output_leaves_out_the_carriage_return_at_its_end():
    seen = Observation(output=Output(b"token: abc\r\n"))
    assert extract(Extractor("regex", "^token: (.*)$"), [seen]) == "abc"


@pytest.mark.parametrize("actual", ["latin-1", "utf-8"])
def test_json_is_found_even_if_its_character_set_is_declared_wrongly(actual):
    headers = (("Content-Type", "application/json; charset=iso-8859-1"),)
    seen = Observation(output=Output('{"a": "é"}'.encode(actual)), http_status=200, http_headers=headers)
    assert json_equals("a", "é").evaluate([seen], None).holds


def test_an_output_is_text_in_the_declared_character_set():
    headers = (("Content-Type", "text/html; charset=gbk"),)
    seen = Observation(output=Output("name=管理;".encode("gbk")), http_headers=headers)
    assert extract(Extractor("regex", "name=(.*);"), [seen]) == "管理"


def test_stderr_and_files_are_read_as_output_is():
    seen = Observation(exit_code=0, stderr=Output(b"caf\xe9"), files={"f": Output("key".encode("utf-16"))})
    assert StderrContains("café").evaluate([seen], None).holds is None
    assert SinkProbe("f", "key").evaluate([seen], None).holds


def answer(status, body=b"", headers=(), others=(), **lost):
    last = Observation(http_status=status, output=Output(body, **lost), http_headers=headers)
    return [*(replace(seen, is_interim=True) for other in others for seen in other), last]


CSP = (("CSP", "none"),)
CHUNKED = (("Transfer-Encoding", "chunked"),)


@pytest.mark.parametrize(
    ("condition", "seen", "wanted"),
    [
        (OutputContains("key"), answer(200, others=(answer(302, b"key"),)), True),
        (OutputContains("key"), answer(200, others=(answer(302, truncated=True),)), None),
        (OutputContains("key"), answer(200, unreadable="bad gzip"), None),
        (OutputContains("key"), answer(200, headers=(("Content-Type", "a; charset=nonsense"),)), None),
        (OutputContains("key"), answer(200, b"\0", (("Content-Type", "a; charset=utf-16"),)), None),
        (json_equals("a", 1), answer(200, b"{}", others=(answer(302, b'{"a": 1}'),)), True),
        (json_equals("[0]", 1), answer(200, b"{}", others=(answer(302, b"[1]"),)), True),
        (json_equals("a", 1), answer(200, b"{}", others=(answer(302, b"Moved"),)), False),
        (json_equals("a", 1), answer(200, b"{}", others=(answer(302, truncated=True),)), None),
        (json_equals("a", 1), answer(200, b"{}", others=(answer(302, unreadable="bad gzip"),)), None),
        (json_equals("a", 1), answer(200, truncated=True), None),
        (json_equals("length(a)", 1), answer(200, b'{"a": 5}'), None),
        (json_equals("a", {"b": 1}), answer(200, b'{"a": {"b": 2}}'), False),
        (json_equals("a", {"b": 1}), answer(200, b'{"a": {}}'), False),
        (json_equals("a", {"b": 1}), answer(200, b'{"a": [1]}'), False),
        (json_equals("a", ["b"]), answer(200, b'{"a": {"b": 1}}'), False),
        (json_equals("a", ["b"]), answer(200, b'{"a": "b"}'), False),
        (json_equals("a", "b"), answer(200, b'{"a": ["b"]}'), False),
        (json_equals("a.b", None), answer(200, b'{"a": {"b": null}}'), True),
        (OutputContains("\udcff"), answer(200, b"\xff"), True),
        (OutputContains("é"), answer(200, b"e"), False),
        (json_equals("a", [1]), answer(200, b'{"a": [1, 2]}'), False),
        (json_equals("a", "1"), answer(200, b'{"a": 1}'), False),
        (json_equals("a", "1", as_text=True), answer(200, b'{"a": "1"}'), True),
        (json_equals("a", 1, as_text=True), answer(200, b'{"a": 1}'), True),
        (json_equals("a", "x"), answer(200, b'{"a": "x", "b": "\n"}'), True),
        (HttpHeader("CSP"), answer(200, headers=CHUNKED, truncated=True), None),
        (HttpHeader("CSP"), answer(200, headers=CHUNKED), False),
        (HttpHeader("CSP"), answer(200, truncated=True), False),
        (HttpHeader("A", "é"), answer(200, headers=(("A", "é"),)), True),
        (HttpHeader("A", "é"), answer(200, headers=(("A", "\udce9"),)), True),
        (Not(HttpHeader("CSP")), answer(200, others=(answer(302, headers=CSP),)), None),
        (Not(HttpHeader("CSP")), answer(200, headers=CSP, others=(answer(302),)), False),
        (HttpStatus((200,)), answer(403), False),
        (AnyOf((HttpStatus((500,)), OutputContains("key"))), answer(200, truncated=True), None),
        (AllOf((HttpStatus((200,)), OutputContains("key"))), answer(200, truncated=True), None),
        (AllOf((HttpStatus((500,)), OutputContains("key"))), answer(200, truncated=True), False),
        (StderrContains("key"), Observation(exit_code=0, stderr=Output(b"key", unreadable="the rest")), True),
        (OutputContains("key"), Observation(output=Output(b"key"), ending="stopped"), True),
        (RaisedOneOf(("KeyError",)), Observation(exit_code=0), False),
        (SlowerThan(2), Observation(exit_code=0, elapsed=1, elapsed_at_most=2), None),
    ],
)
def test_yes_no_or_cannot_tell_and_why(condition, seen, wanted):
    found = condition.evaluate(seen if isinstance(seen, list) else [seen], None)
    assert found.holds is wanted
    assert found.doubts or wanted is not None


@pytest.mark.parametrize(
    ("effects", "reason"),
    [
        ({}, "evidence_unreadable"),
        ({WatchedEffect("log", "web"): (Output(), Output(truncated=True))}, "output_truncated"),
    ],
)
def test_an_effect_that_was_not_watched_whole_is_no_silence(effects, reason):
    found = LogContains("web", "key").evaluate([SEEN], effects)
    assert (found.holds, found.doubts[0].reason) == (None, reason)


def test_a_callback_that_never_came_is_a_no_only_once_effects_count():
    assert Callback().evaluate([SEEN], {WatchedEffect("callback"): ()}).holds is False
    assert Callback().evaluate([SEEN], None).doubts == ()


@pytest.mark.parametrize("extractor", [Extractor("regex", r"key=(\w+)"), Extractor("file", "f")])
def test_half_a_value_is_no_output(extractor):
    cut = Output(b"key=ab", truncated=True)
    with pytest.raises(CannotTell):
        extract(extractor, [Observation(output=cut, files={"f": cut})])


@pytest.mark.parametrize(
    ("source", "expression", "wanted"),
    [
        ("json", "a", "1"),
        ("json", "missing", None),
        ("regex", "Mo(.)", "v"),
        ("regex", "missing", None),
        ("header", "Set-Cookie", "a=1\nb=2"),
        ("header", "Server", "last"),
        ("header", "missing", None),
        ("file", "f", "text"),
        ("file", "missing", None),
    ],
)
def test_an_output_comes_from_the_last_answer_that_has_it(source, expression, wanted):
    first = Observation(output=Output(b'{"a": 1}'), http_headers=(("set-cookie", "a=1"), ("server", "first")))
    last = Observation(
        output=Output(b"{}"),
        http_headers=(("set-cookie", "b=2"), ("server", "last")),
        files={"f": Output(b"text")},
    )
    assert (
        extract(Extractor(source, expression), [first, Observation(output=Output(b"Moved")), last]) == wanted
    )
