"""The HTML report in a real browser."""

import html
import json
import re
import shutil
import subprocess

import pytest

from nyx_orch.orchestrator.report.formats import html_report
from support import results
from support.host import lacking

MARKUP = "\n</pre></script><script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\">"

# The report's policy lets no other script in, so a page around it does the clicking.
DRIVER = """<iframe src="report.html" width="420"></iframe><pre id="seen"></pre><script>onload = () => {
  const page = frames[0].document, all = (selector) => [...page.querySelectorAll(selector)];
  const names = () => all(".result").filter((r) => r.offsetHeight).map((r) => r.querySelector("b").innerText);
  const enter = (id, value, event) => {
    page.getElementById(id).value = value;
    page.getElementById(id).dispatchEvent(new Event(event));
    return names();
  };
  const seen = {title: page.title, first: names(), images: page.images.length};
  all("#expand")[0].click();
  seen.open = all(".result[open]").length;
  seen.overflow = page.documentElement.scrollWidth - page.documentElement.clientWidth;
  seen.marks = all("mark").map((mark) => [mark.textContent, getComputedStyle(mark).backgroundColor]);
  seen.output = all("mark")[0].parentNode.textContent;
  seen.lanes = all(".lane").map((lane) => [...lane.querySelectorAll("li")].map((step) => step.className));
  all("[data-standing=undecided]")[0].click();
  seen.undecided = names();
  all("[data-standing='']")[0].click();
  seen.fixed = enter("verdict", "fixed", "change");
  enter("verdict", "", "change");
  seen.searched = enter("search", "CWE-22 high", "input");
  document.getElementById("seen").textContent = JSON.stringify(seen);
};</script>"""


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    browser = (
        shutil.which("chromium") or shutil.which("google-chrome") or lacking("Chromium is not installed")
    )
    folder = tmp_path_factory.mktemp("page")
    every = results.one_of_each()
    every[1] = results.confirmed(trigger=results.firing(f"{MARKUP}{'w' * 300}{results.CANARY}".encode()))
    (folder / "report.html").write_bytes(b"".join(html_report.render(results.report_of(every))))
    (folder / "driver.html").write_text(DRIVER)
    flags = ["--headless", "--no-sandbox", "--allow-file-access-from-files", f"--user-data-dir={folder}/user"]
    flags += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND", "--dump-dom"]
    done = subprocess.run(
        [browser, *flags, (folder / "driver.html").as_uri()], capture_output=True, text=True, timeout=120
    )
    found = re.search(r'<pre id="seen">(.+?)</pre>', done.stdout, re.DOTALL)
    assert found, done.stderr
    return json.loads(html.unescape(found[1]))


def test_the_page_in_a_browser(seen):
    assert seen["title"] == "nyx-orch: 6 specs: 1 unexpected, 2 undecided, 3 as expected"
    assert (seen["images"], seen["output"]) == (0, f"{MARKUP}{'w' * 300}{results.CANARY}")
    assert seen["first"] == ["open-bug", "undeclared", "typo", "quiet", "mended[db=sqlite]", "cross-tenant"]
    assert seen["marks"] == [[results.CANARY, "rgb(255, 224, 102)"]] * 2
    assert seen["lanes"] == [["clean", "clean", "clean"], ["clean", "rejected", "unreached"]]
    assert (seen["open"], seen["overflow"]) == (6, 0)
    assert seen["undecided"] == ["undeclared", "typo"]
    assert seen["fixed"] == ["mended[db=sqlite]"]
    assert seen["searched"] == ["open-bug"]
