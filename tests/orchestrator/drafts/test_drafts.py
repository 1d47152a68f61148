# ruff: noqa: E501
"""Each recording is drafted and read as a spec, and its requests must be the ones that were recorded."""

import base64
import io
import json
import re
import subprocess

import pytest
import yaml

from nyx_orch.orchestrator import api
from nyx_orch.orchestrator.api.draft import draft
from nyx_orch.orchestrator.drafts.shell_words import commands_in

SECRET = "s3cr3t/Valu+e"
ENCODED = "s3cr3t%2FValu%2Be"
JWT = "eyJhbGciOiJub25lIn0.eyJzdWIiOiJzM2NyM3QifQ.s3cr3t"
POST = "POST /a HTTP/1.1\r\nHost: shop.test\r\nContent-Type: {}\r\n\r\n{}".format
FORM, JSON = "application/x-www-form-urlencoded", "application/json"


def drafted(recording, payload=None, hosts=()):
    data = recording if isinstance(recording, bytes) else recording.encode()
    return draft(io.BytesIO(data), "finding.txt", hosts, payload)[0]


def steps_of(recording, **options):
    return yaml.safe_load(drafted(recording, **options))["steps"]


@pytest.fixture
def sent(tmp_path, monkeypatch):
    """The last message of the draft, with its marks filled in and a number for each variable."""
    monkeypatch.chdir(tmp_path)

    def read(recording, payload=None):
        text = drafted(recording, payload)
        text = re.sub(r'command: "TODO.*', "command: serve", text)
        text = re.sub(r'oracle: "TODO.*', "oracle: {http_status: 200}", text)
        text = re.sub(r' *(payload|control): "TODO.*\n', "", text)
        (tmp_path / "spec.yaml").write_text(text)
        permissions = api.grant(env=dict.fromkeys(re.findall(r"--env (\w+)", text), "1234"))
        [case] = api.load("spec.yaml", permissions)
        return case.current.steps[-1].action.message.sample

    return read


def har(*entries):
    def named(pairs):
        return [{"name": name, "value": value} for name, value in pairs.items()]

    def entry(url, headers=None, post=None, gives=None, text="", status=200):
        request = {"method": "POST" if post else "GET", "url": url, "headers": named(headers or {})}
        response = {"status": status, "headers": named(gives or {}), "content": {"text": text}}
        return {"request": request | ({"postData": post} if post else {}), "response": response}

    return json.dumps({"log": {"entries": [entry(**each) for each in entries]}})


BODY = '{"a": "it\'s 50%off & \\"é😀\\" $HOME `x` \\\\ !"}'
BURP = """<?xml version="1.1"?>
<!DOCTYPE items [<!ELEMENT items (item*)><!ATTLIST request base64 (true|false) "false">]>
<items burpVersion="2024.6"><item><url><![CDATA[https://shop.test/a]]></url>
<request base64="{}"><![CDATA[{}]]></request><response base64="false"><![CDATA[HTTP/2 200 OK

<url>\0</url>]]></response></item></items>""".format
RAW = f"POST /a?b[]=1 HTTP/2\r\nHost: shop.test\r\nContent-Type: {JSON}\r\nContent-Length: 53\r\n\r\n{BODY}"
SAME_REQUEST = {
    "chrome": r"""curl 'https://shop.test/a?b\[\]=1' \
  -H 'accept: */*' \
  -H 'content-type: application/json' \
  -H 'sec-ch-ua: "Chromium";v="127"' \
  --data-raw $'{"a": "it\'s 50%off & \\"é😀\\" $HOME `x` \\\\ \u0021"}'""",
    "chrome, cmd": r"""curl ^"https://shop.test/a?b^\[^\]=1^" ^
  -H ^"content-type: application/json^" ^
  --data-raw ^"^{^\^"a^\^": ^\^"it's 50^%^off ^& ^\^\^\^"^é^😀^\^\^\^" ^$HOME `x` ^\^\^\^\ ^!^\^"^}^"
""",
    "firefox": r"""curl 'https://shop.test/a?b[]=1' --globoff --compressed -X POST -H 'User-Agent: Mozilla/5.0' \
  -H 'Content-Type: application/json' --data-raw $'{"a": "it\'s 50%off & \\"\u00e9\ud83d\ude00\\" $HOME `x` \\\\ \041"}'
""",
    "firefox, cmd": r"""curl.exe ^"https://shop.test/a?b^[^]=1^" ^
  --globoff -X POST -H ^"Content-Type: application/json^" ^
  --data-raw ^"{\"a\": \"it's 50^%^off ^& \\\"é😀\\\" \$HOME \`x\` \\\\ ^!\"}^"
""",
    "firefox, older cmd": r'''curl "https://shop.test/a?b[]=1" -H "Content-Type: application/json" --data-raw "{""a"": ""it's 50%off & \\""é😀\\"" $HOME `x` \\\\ !""}"''',
    "burp's curl": r"""curl --path-as-is -i -s -k -X $'POST' -H $'Host: shop.test' -H $'Content-Length: 9' \
    -H $'Content-Type: application/json' \
    --data-binary $'{\"a\": \"it\'s 50%off & \\\"\xc3\xa9\xf0\x9f\x98\x80\\\" $HOME `x` \\\\ !\"}' $'http://shop.test/a?b[]=1'""",
    "raw": RAW,
    "raw, edited": RAW.replace("\r", "").replace(": 53", ": 2") + "\n",
    "zap": "==== 7 ==========\n" + RAW.replace("/a", "https://shop.test/a", 1) + "\nHTTP/1.1 200 OK\r\n\r\nhi\n",
    "burp": BURP("true", base64.b64encode(RAW.encode()).decode()),
    "burp, plain": BURP("false", RAW),
    "har": har({"url": "https://shop.test/a?b[]=1", "headers": {":path": "/"}, "post": {"mimeType": JSON, "text": BODY}}),
}  # fmt: skip


@pytest.mark.parametrize("tool", SAME_REQUEST)
def test_every_tool_gives_the_same_request(tool, sent):
    message = sent(SAME_REQUEST[tool])
    assert (message.method, message.target, message.headers) == ("POST", "/a?b[]=1", ())
    assert (message.content_type, message.body.decode()) == (JSON, BODY)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("tool", ["chrome", "chrome, cmd", "har"])
def test_as_windows_saves_it(tool, encoding):
    recording = SAME_REQUEST[tool]
    assert drafted(recording.replace("\n", "\r\n").encode(encoding)) == drafted(recording)


def test_as_a_ticket_quotes_it():
    assert drafted(f"```sh\n{SAME_REQUEST['chrome']}\n```\n") == drafted(SAME_REQUEST["chrome"])


def test_words_are_those_of_bash():
    line = r"""a\ b 'c'"d\e\"\$"$'\x41\101\t\q\u00e9\cA'f \
    "" g#h '$' $ "i\
j" # no word"""
    printed = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {line}"], env={"LC_ALL": "C.UTF-8"})
    [command] = commands_in(line)
    assert command.words == printed.decode().split("\0")[:-1]
    assert not command.has_expansion


@pytest.mark.parametrize(
    "recording",
    [
        f"curl -u 'ann:{SECRET}' shop.test -d 'q={ENCODED}'",
        "curl shop.test/reset/s3cr3t0123456789abcdef -H 'Authentication: s3cr3t'",
        POST(JSON, '[{"name": "password", "value": "s3cr3t"}]'),
        f"curl http://ann:{ENCODED}@shop.test/",
        f"curl shop.test -H 'Authorization: Basic {base64.b64encode(f'a:{SECRET}'.encode()).decode()}'",
        f"curl shop.test -H 'Authorization: Bearer {SECRET}' -H 'X-Api-Key: s3cr3t'",
        f"curl shop.test -b 'a={SECRET}; s3cr3t' -H 'X-Copy: {SECRET}'",
        f"curl 'shop.test/{JWT}/a;jsessionid=s3cr3t?access_token={ENCODED}&x={JWT}'",
        f"curl 'shop.test/?next=%2Fb%3Ftoken%3D{ENCODED.replace('%', '%25')}&a=/'",
        "curl shop.test -d a=1 -e 'https://other.test/?code=s3cr3t0123456789abcdef'",
        "curl shop.test -F 'user[password]=s3cr3t' -F password_confirmation=s3cr3t",
        f"curl shop.test/first/{ENCODED}; curl shop.test --data-urlencode 'pw={SECRET}'",
        POST(FORM, "data=%7B%22pass%22%3A%22s3cr3t%22%7D"),
        POST(JSON, '{"a": [{"apiKey": "s3cr3t"}], "credentials": {"b": "s3cr3t!"}, "pin": 5353}'),
        POST(JSON, '{"password": "s3cr3t", "password": "a s3cr3t"}'),
        POST(JSON, r'{"query": "mutation { login(password: \"a s3cr3t\") }"}'),
        POST(JSON, '{"url": "postgres://ann:s3cr3t@db/"}'),
        POST("text/xml", "<a><wsse:Password Type='x'>a s3cr3t</wsse:Password></a>"),
        POST(
            "multipart/form-data; boundary=b",
            '--b\nContent-Disposition: form-data; name="pw"\n\ns3cr3t\n--b--',
        ),
        POST("multipart/form-data", '--b\nContent-Disposition: form-data; name="pw"\n\ns3cr3t\n--b--'),
        har(
            {
                "url": "http://shop.test",
                "post": {"mimeType": FORM, "params": [{"name": "pw", "value": SECRET}]},
            }
        ),
    ],
)
def test_credentials_become_references(recording, sent):
    text = drafted(recording)
    assert not re.search("s3cr3t|5353|czNjcjN0|YTpzM2Ny", text), text
    assert "{{ env." in text
    assert sent(recording)


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("text/plain", "{{7*7}} {% endraw %} {# a #} {{ env.HOME }}\r\nb\x1b\u202e{"),
        ("text/plain", "TODO(draft): no mark"),
        (FORM, "a=%7B%7B+canary+%7D%7D&%7B%7Bb%7D%7D=1"),
        (FORM, "a=%2e%2e/&b&a=%ff{{7*7}}"),
        (JSON, '{"{{a}}": "{{7*7}}", "b": [1.50, 1e5, "1e5", "None", "no", null, true], "<<": {}}'),
        (JSON, '{"role":"user","role":"admin"}'),
        (JSON, '{"a": NaN}'),
        (JSON, "[" * 2000 + "]" * 2000),
        ("image/png", "\udc89PNG\0{{"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_recorded_text_stays_as_it_was(kind, body, sent):
    assert sent(POST(kind, body).encode(errors="surrogateescape")).body == body.encode(
        errors="surrogateescape"
    )


def test_an_odd_path_and_foreign_headers_stay(sent):
    message = sent(
        "curl 'shop.test/..;/%2e/{{7*7}}?a=%27/' -H 'Host: b.test' -H 'Origin: http://shop.test.b'"
    )
    assert message.target == "/..;/%2e/{{7*7}}?a=%27/"
    assert message.headers == (("Host", "b.test"), ("Origin", "http://shop.test.b"))


@pytest.mark.parametrize(
    ("recording", "payload", "place"),
    [
        ("curl 'shop.test/?file=..%2Fa'", "../a", {"query": {"file": "{{ payload }}"}}),
        ("curl 'shop.test/b/../a'", "../a", {"path": "/b/{{ payload }}"}),
        ("curl 'shop.test/b/..%2fa'", "../a", {"path": "/b/{{ payload | urlencode }}"}),
        ("curl shop.test -A 'curl/{{1}}'", "{{1}}", {"headers": {"User-Agent": "curl/{{ payload }}"}}),
        ("curl shop.test -d password=%27--", "'--", {"form": {"password": "{{ payload }}"}}),
        (
            "curl shop.test/v1/1 -H 'DNT: 1' -b a=b1c",
            "1",
            {"path": "/v1/{{ payload | urlencode }}", "headers": {"Cookie": "a={{ env.SHOP_A }}"}},
        ),
        ("""curl shop.test --json '{"id": 7}'""", "7", {"json": {"id": "{{ payload | fromjson }}"}}),
    ],
)
def test_the_payload_is_put_in_its_place(recording, payload, place):
    [step] = steps_of(recording, payload=payload)
    assert place.items() <= step["http"].items()
    assert step["payload"] == {"literal": payload}


TOKEN = "Zx81kq0Pw7s2Lm4Nb6Vc"


@pytest.mark.parametrize(
    ("answer", "source"),
    [
        ({"text": json.dumps({"a-b": [{"c": TOKEN}]})}, "json"),
        ({"text": f'<input value="{TOKEN}" name="state">'}, "regex"),
        ({"text": f"<script>app.state = '{TOKEN}'</script>"}, "regex"),
        ({"gives": {"X-State": TOKEN}}, "header"),
        ({"gives": {"Set-Cookie": f"state={TOKEN}; Path=/"}}, "header"),
        ({"gives": {"Location": f"/next?state={TOKEN}&b=1"}}, "header"),
    ],
)
def test_what_an_answer_gave_is_taken_from_it_again(answer, source, sent):
    recording = har({"url": "http://shop.test/form", **answer}, {"url": f"http://shop.test/?state={TOKEN}"})
    first, second = steps_of(recording)
    assert source in first["outputs"]["state"]
    assert second["http"]["query"]["state"].startswith("{{ steps.get_form.outputs.state")
    assert TOKEN not in drafted(recording)
    assert sent(recording)


def test_hosts_and_what_a_page_loads():
    urls = ["https://www.shop.test/", "https://www.shop.test/a.css", "data:,a", "http://127.0.0.1:81/b"]
    script = {"url": "https://www.shop.test/i18n", "gives": {"Content-Type": "text/javascript"}}
    recording = har(*({"url": url} for url in urls), script)
    assert [step["http"]["service"] for step in steps_of(recording)] == ["shop", "web"]
    assert [step["http"]["path"] for step in steps_of(recording, hosts=["127.0.0.1"])] == ["/b"]
    notes = draft(io.BytesIO(recording.encode()), "a.har", (), None)[1]
    assert [re.findall(r"\d", note) for note in notes] == [["3"], ["2", "5"]]


@pytest.mark.parametrize(
    "options",
    ["-d @FILE", "--data-urlencode a@FILE", "-F a=@FILE", "-F 'a=<FILE'", "-T FILE", "-H @FILE", "-b FILE",
     "-K FILE", '-d "a=$(cat FILE)"', "-d a=$B", "--digest", "--data-binary $'\\xffpw=abc' -H 'Content-Type: a/b'"],
)  # fmt: skip
def test_what_is_not_read_is_marked(options, tmp_path):
    (tmp_path / "file").write_text("canary")
    [step] = steps_of(f"curl shop.test {options.replace('FILE', str(tmp_path / 'file'))}")
    assert "canary" not in str(step)
    assert "TODO(draft):" in str([step["http"], step.get("description")])


@pytest.mark.parametrize(
    ("recording", "said"),
    [
        ("", "not a curl command"),
        ("Invoke-WebRequest -Uri s3cr3t", "PowerShell"),
        ("curl.exe a `\r\n -u s3cr3t `\r\n -i", "PowerShell"),
        ("curl a \\\n -u 'a:s3cr3t", "line 2: a quote is never closed"),
        ('curl ^"a^" -u ^"a:s3cr3t', "a quote is never closed"),
        ("curl a --frob=s3cr3t", "`--frob` cannot be read"),
        ("curl a -H", "`-H` lacks its value"),
        ("curl -s", "has no URL"),
        ("curl ftp://a:s3cr3t@b", "not one of http or https"),
        ('{"log": {"entries": [{"request": {"method": 1}}]}}', r"entries\[0\].request.method"),
        ('{"log": "s3cr3t', "no whole HAR file"),
        ('{"log": {"entries": []}}', "holds no request"),
        (BURP("true", "s3cr3t"), "item 1: its request is not valid base64"),
        (BURP("false", RAW)[:-40], "not a whole export"),
        ("==== 1 ==========\ns3cr3t", "request 1: its first line"),
    ],
)
def test_what_cannot_be_read_is_named(recording, said):
    with pytest.raises(api.Refused, match=said) as refusal:
        drafted(recording)
    assert "s3cr3t" not in str(refusal.value)
