import base64
import html
import json
from urllib.parse import quote, quote_plus

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nyx_orch.backends.contract import Output
from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.redaction import MASK, Redactor, secrets_among
from nyx_orch.orchestrator.report.entries import finished_entry
from nyx_orch.orchestrator.report.printable import printable
from nyx_orch.orchestrator.results import Role, Run
from support import results

SECRET = 'p@ss "wörd"/+?&<>\\~~~😀 end'
ESCAPES = {
    "plain": str,
    "url": quote,
    "url, every character": lambda text: "".join(f"%{byte:02x}" for byte in text.encode()),
    "url, twice": lambda text: quote(quote(text, safe="")),
    "form": quote_plus,
    "json": lambda text: json.dumps(text)[1:-1],
    "json, utf-8": lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    "json, slashes": lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
    "json in a url": lambda text: quote(json.dumps(text)[1:-1]),
    "bytes": lambda text: repr(text.encode())[2:-1],
    "html": html.escape,
    "hex": lambda text: text.encode().hex(),
    "HEX": lambda text: text.encode().hex().upper(),
}


@pytest.mark.parametrize("escape", ESCAPES.values(), ids=ESCAPES)
def test_an_escaped_secret_goes_and_its_neighbours_stay(escape):
    assert Redactor([SECRET]).text(f"a%20b\\n {escape(SECRET)} &amp;c") == f"a%20b\\n {MASK} &amp;c"


@pytest.mark.parametrize("escape", ESCAPES.values(), ids=ESCAPES)
def test_a_secret_cut_at_any_place_goes(escape):
    secret = "sk-live/" + SECRET
    whole = escape(secret).encode()
    for cut in range(len(escape(secret[:4])), len(whole)):
        assert Redactor([secret]).data(b"key " + whole[:cut], truncated=True) == b"key [redacted]", cut


@given(st.binary(max_size=70), st.binary(max_size=5), st.sampled_from(["b64encode", "urlsafe_b64encode"]))
def test_base64_at_any_alignment(before, after, encoder):
    encoded = getattr(base64, encoder)(before + SECRET.encode() + after).decode()
    left = Redactor([SECRET]).text(encoded)
    assert len(left.replace(MASK, "")) <= len(encoded) - len(SECRET.encode()) * 4 // 3 + 1
    assert MASK in Redactor([SECRET]).text(quote(encoded, safe=""))


@pytest.mark.parametrize(
    "echo",
    [
        lambda text: text.encode("latin-1"),
        lambda text: text.encode().decode("latin-1").encode(),
        lambda text: text.encode("latin-1").decode(errors="replace").encode(),
        lambda text: json.dumps(text.encode().decode("latin-1"))[1:-1].encode(),
        lambda text: repr(text.encode("latin-1"))[2:-1].encode(),
        lambda text: quote(text, encoding="latin-1").encode(),
    ],
)
def test_a_secret_in_the_wrong_charset(echo):
    assert Redactor(["pässwörd"]).data(b"<%s>" % echo("pässwörd")) == b"<[redacted]>"


WORDS = st.text("ab", min_size=4, max_size=7)


@given(st.sets(WORDS, min_size=1, max_size=8), st.text("abc", max_size=60))
def test_just_the_bytes_of_overlapping_secrets_are_masked(secrets, text):
    found = {at for start, end in Redactor(secrets).spans(text.encode()) for at in range(start, end)}
    starts = [(at, each) for at in range(len(text)) for each in secrets if text.startswith(each, at)]
    assert found == {at + offset for at, each in starts for offset in range(len(each))}


def test_thousands_of_tokens_that_begin_alike_among_ellipses():
    tokens = [f"eyJhbGciOiJIUzI1NiJ9.{n * 7919:012}" for n in range(3000)]
    text = "".join(f"Wait...\n{token} {token[:-3]}...\n" for token in tokens)
    assert Redactor(tokens).text(text) == f"Wait...\n{MASK} {MASK}...\n" * 3000


def test_a_value_that_may_be_no_secret_leaves_other_words_alone():
    redactor = Redactor()
    redactor.add(["test"], whole_words=True)
    assert redactor.text("the latest test") == f"the latest {MASK}"


def test_which_variables_are_secret():
    secret = "DB_PASSWORD PGPASSWORD accessToken STRIPE_KEY SECRET_KEY_BASE sessionid csrf X-API-Key TOKEN_2"
    plain = "PORT token_count monkey bypass Access-Control-Allow-Credentials X-Cache-Key author"
    assert secrets_among({name: name for name in f"{secret} {plain}".split()}) == secret.split()
    assert "hunter22" in secrets_among({"DATABASE_URL": "postgres://app:hunter22@db/app"})


def test_hundreds_of_secrets():
    redactor = Redactor([f"{n:03}-value" for n in range(300)])
    assert redactor.data(b"007-value 300-value 123%2Dvalue 299-v", truncated=True) == (
        b"[redacted] 300-value [redacted] [redacted]"
    )


def test_base64_that_is_wrapped_into_lines():
    assert MASK in Redactor([SECRET]).text(base64.encodebytes(bytes(45) + SECRET.encode()).decode())


@pytest.mark.parametrize(
    ("secrets", "text", "left"),
    [
        (["1", "", "on", "     "], "exit 1 on 127.0.0.1     ", "exit 1 on 127.0.0.1     "),
        (["48213"], "PIN48213x", f"PIN{MASK}x"),
        (["https://t0ken33@example.com/x"], "https://t0ken33", f"https://{MASK}"),
        (["https://t0ken33:x-oauth-basic@example.com"], "as t0ken33", f"as {MASK}"),
        (["https://example.com/?a=1&api_key=k3y%2Fs&b=2"], "key k3y/s", f"key {MASK}"),
        (["https://example.com/hook/T0123456789abcdefg"], "no T0123456789abcdefg", f"no {MASK}"),
        (["Bearer t0ken33"], "bad t0ken33", f"bad {MASK}"),
        (["user=bob\npw=hunter22"], "user=bob, hunter22", f"{MASK}, {MASK}"),
        (['{"id": 1, "clientSecret": "two words"}'], "1: two words", f"1: {MASK}"),
        (["sk-live-0123456789"], "'sk-li...56789'", f"'{MASK}...{MASK}'"),
        (["abcd", "abcdx1", "abcdz1"], "abcdy abcdx1", f"{MASK}y {MASK}"),
        (["abcdefgh", "efghijkl"], "<abcdefghijkl>", f"<{MASK}>"),
        (["postgres://app:hunter22@db/app"], "bad password hunter22", f"bad password {MASK}"),
        (["BEGIN\nMIIEvQIBADANBgkqhkiG\nEND"], "> MIIEvQIBADANBgkqhkiG", f"> {MASK}"),
        (["sk-live-0123456789"], "raised: sk-live-012... at", f"raised: {MASK}... at"),
        (["caf\udce9-secret"], "is caf\udce9-secret \udcff", f"is {MASK} \\xff"),
    ],
)
def test_odd_secrets(secrets, text, left):
    assert Redactor(secrets).text(text) == left


def stored(result, *secrets):
    return msgspec.json.encode(finished_entry(result, Redactor(secrets))).decode()


def with_step(step):
    return replace(results.passing(), runs=(Run(role=Role.TRIGGER, steps=(step,)),))


def test_a_bearer_token_goes_from_the_whole_result():
    text = stored(results.chain(token="tok-0123456789"))
    assert "0123456789" not in text
    assert f"Bearer {MASK}" in text


@pytest.mark.parametrize(
    ("name", "value", "shown"),
    [
        ("Cookie", "lang=en; sid=s3cr3tvalue", f"lang={MASK}; sid={MASK}"),
        ("set-cookie", "sid=s3cr3tvalue; Path=/; HttpOnly", f"sid={MASK}; Path=/; HttpOnly"),
        ("X-API-Key", "s3cr3tvalue", MASK),
        ("Authorization", "Basic " + base64.b64encode(b"ann:s3cr3tvalue").decode(), f"Basic {MASK}"),
    ],
)
def test_credential_headers(name, value, shown):
    step = results.http_step("a", "/", 200, b"en: s3cr3tvalue", received=[(name, value), ("Server", "x")])
    [seen] = finished_entry(with_step(step), Redactor()).runs[0].steps
    assert [header.value for header in seen.http_headers] == [shown, "x"]
    assert seen.output.text == f"en: {MASK}"


@pytest.mark.parametrize("line", [b"> Authorization: Bearer s3cr3tvalue\r\n", b"{'Cookie': 'a=s3cr3tvalue'}"])
def test_credential_headers_that_a_program_printed(line):
    assert "s3cr3t" not in stored(with_step(results.step(b"s3cr3tvalue", line)))


def test_secret_outputs_go_from_the_whole_result():
    outputs = {"accessToken": "t0ken33", "code": "c0de44", "otp": "7", "invoice": "inv-55"}
    step = replace(results.step(output=b"t0ken33 c0de44 inv-55"), outputs=outputs, secret_outputs=("code",))
    [seen] = finished_entry(with_step(step), Redactor()).runs[0].steps
    assert seen.outputs == {"accessToken": MASK, "code": MASK, "otp": MASK, "invoice": "inv-55"}
    assert seen.output.text == f"{MASK} {MASK} inv-55"


def test_evidence_that_is_half_a_secret_is_masked_and_can_still_be_marked():
    result = results.confirmed(trigger=results.firing(b"key=sk-live-0123456789;", b"key=sk-live-0123"))
    run = finished_entry(result, Redactor(["sk-live-0123456789"])).runs[1]
    assert (run.evidence[0].excerpt.text, run.steps[0].output.text) == (f"key={MASK}", f"key={MASK};")


def test_exact_bytes_are_redacted_too():
    step = results.step(output=Output(b"\xffs3cr3tvalue\x00s3cr3t", truncated=True))
    output = finished_entry(with_step(step), Redactor(["s3cr3tvalue"])).runs[0].steps[0].output
    assert base64.b64decode(output.base64) == b"\xff[redacted]\x00[redacted]"


def test_a_secret_that_is_one_of_our_words_leaves_the_verdict_alone():
    entry = json.loads(stored(results.confirmed(), "confirmed", "trigger"))
    assert (entry["verdict"], entry["runs"][1]["role"]) == ("confirmed", "trigger")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("a\x1b[2J\r\x00\x9b\u202eb\n\tc é", "a\\x1b[2J\\r\\x00\\x9b\\u202eb\n\tc é"),
        ("x\n  ::error::y", "x\n  \\::error::y"),
        ("a ##[error]b ##vso[task.x] std::y", "a ##\\[error]b ##vso\\[task.x] std::y"),
    ],
)
def test_printable(text, shown):
    assert printable(text) == shown
