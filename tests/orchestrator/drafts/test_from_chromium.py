"""A login that Chromium recorded becomes a spec that works on a fresh copy of the site."""

import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import quote_plus

from support.command import apply, nyx
from support.host import lacking

PASSWORD = "tr0ub4dor &3"
FILLED = {
    "command": "[python3, notes_app.py]",
    "control": "ann",
    "oracle": "{output_contains: diary}",
}


def record(folder):
    """Gives the secrets of the recorded site."""
    if not find_spec("playwright"):
        lacking("Playwright is not installed")
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or lacking("Chromium is not installed")
    argv, env = [sys.executable, folder / "notes_app.py"], {"PORT": "0", "WEB_PASSWORD": PASSWORD}
    with subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, text=True) as site:
        try:
            port, *tokens = site.stdout.readline().split()
            with sync_playwright() as driver:
                # No name resolves, so it reaches the site alone.
                flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
                browser = driver.chromium.launch(executable_path=chromium, args=flags)
                with browser.new_context(record_har_path=folder / "notes.har") as context:
                    page = context.new_page()
                    page.goto(f"http://127.0.0.1:{port}/login")
                    page.fill("[name=user]", "ann")
                    page.fill("[name=password]", PASSWORD)
                    page.click("button")
                    assert page.inner_text("pre", timeout=120_000) == "Bob's diary"
        finally:
            site.kill()
    return [*tokens, quote_plus(PASSWORD)]


def test_only_its_marks_are_left_to_fill_in(tmp_path):
    shutil.copy(Path(__file__).with_name("notes_app.py"), tmp_path)
    secrets = record(tmp_path)
    done = nyx("draft", "notes.har", "--payload", "bob", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    for secret in secrets:
        assert secret in (tmp_path / "notes.har").read_text()
        assert secret[:9] not in done.stdout + done.stderr

    spec = tmp_path / "spec.yaml"
    spec.write_text(done.stdout)
    marks = [str(number) for number, line in enumerate(done.stdout.split("\n"), 1) if '"TODO' in line]
    for command in ("validate", "plan", "apply"):
        refused = nyx(command, spec.name, cwd=tmp_path)
        assert refused.returncode == 2
        assert re.findall(r"spec.yaml:(\d+):\d+: error", refused.stderr) == marks

    spec.write_text(re.sub(r'(\w+): "TODO.*', lambda mark: f"{mark[1]}: {FILLED[mark[1]]}", done.stdout))
    code, [result] = apply(spec.name, "--env", "WEB_PASSWORD", cwd=tmp_path, env={"WEB_PASSWORD": "an0ther"})
    assert (code, result["verdict"]) == (1, "confirmed"), result["message"]
