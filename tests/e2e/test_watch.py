"""`apply --watch`."""

import json
import os
import signal
import subprocess
import venv

from support.command import NYX_ORCH, nyx, write
from support.processes import carrying, eventually
from support.sharing import LEDGER, reads
from support.specs import harness, save


def test_each_edit_gives_the_verdict_of_the_tree_as_it_is_now(tmp_path):
    project, starts, marker = tmp_path / "project", tmp_path / "starts/log", f"{tmp_path}-service"
    starts.parent.mkdir()
    write(project, LEDGER)
    venv.create(tmp_path / "venv", symlinks=True)
    [packages] = tmp_path.glob("venv/lib/*/site-packages")
    env = os.environ | {"PATH": f"{tmp_path}/venv/bin:{os.environ['PATH']}"}
    log, report = project / "log.txt", project / "report.json"

    def spec(path, **keys):
        keys |= {"env": {"STARTS": str(starts)}, "sandbox": {"allow_write": [str(starts.parent)]}}
        written = reads("watched", path, **keys)
        written["environment"]["services"]["web"]["command"] = ["python3", "ledger.py", marker]
        return written

    def after(edit):
        before = log.read_text().count("Watching")
        edit()
        assert eventually(lambda: log.read_text().count("Watching") > before), log.read_text()
        return report.read_text() and json.loads(report.read_text())["results"][0]["verdict"]

    save(project, spec("a"))
    argv = [NYX_ORCH, "apply", "spec.yaml", "--watch", "--json", report, "--allow-write", starts.parent]
    with (
        log.open("w") as output,
        subprocess.Popen(argv, cwd=project, env=env, stdout=output, stderr=output) as process,
    ):
        try:
            assert after(lambda: None) == "fixed"
            assert after(lambda: save(project, spec("b"))) == "fixed"
            assert len(starts.read_text().split()) == 2

            assert not after(lambda: save(project, spec("b", nonsense=1)))
            assert after(lambda: save(project, spec("b"))) == "fixed"

            (packages / "upgrade.pth").write_text("import os; os.environ['BUGS'] = 'a'")
            assert after(lambda: save(project, spec("a"))) == "confirmed"
            (packages / "upgrade.pth").unlink()
            assert after(lambda: save(project, spec("b"))) == "fixed"

            reopened = LEDGER["ledger.py"].replace('UNDONE = ""', 'UNDONE = "b"')
            assert after(lambda: (project / "ledger.py").write_text(reopened)) == "confirmed"

            slow = f"import os; os.execvp('sh', ['sh', '-c', 'sleep 60; :', '{marker}-slow', @PAYLOAD])"
            save(project, harness(slow))
            assert eventually(lambda: carrying(f"{marker}-slow"))
            save(project, spec("a"))
            assert eventually(lambda: "files were edited meanwhile" in log.read_text()), log.read_text()
        finally:
            process.send_signal(signal.SIGINT)
    assert (process.returncode, carrying(marker)) == (130, [])


def test_it_is_refused_where_there_is_no_file_to_watch(tmp_path):
    done = nyx("apply", "-", "--watch", cwd=tmp_path)
    assert (done.returncode, "--watch runs spec files" in done.stderr) == (2, True)
