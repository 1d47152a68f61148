"""Turn a script into a command and its files, and read back what its driver noted.

A driver appends lines of `key text` to the file `notes` in the scratch folder, which keeps them
apart from the code's own output: `version`, `interpreter` and `package` (what ran), `began` and `stopped`
(around `invoke`), `raised`, `errno`, `message` and `code` (how `invoke` ended),
`unrun` (why a part of the code did not run) and `unkept` (a probed file that could not be copied).
"""

import importlib.util
import marshal
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from nyx_orch.backends.contract import Layout
from nyx_orch.orchestrator.results import Raised
from nyx_orch.orchestrator.spec.model import Script, Value, to_bytes

_ES_MODULE = re.compile(
    r"""^[ \t]*(import(\s+\w|\s*[{*"'])|export\s+(default|const|function|class|async|\{))""", re.M
)
_PYTHON_MODULES = {
    "_nyx_driver": "python_driver.py",
    "_nyx_pytest": "pytest_driver.py",
    "sitecustomize": "python_site.py",
}
# It is imported, since only a module can come compiled.
_START_PYTHON_DRIVER = (
    "import sys; sys.path[0] = sys.argv.pop(1); import _nyx_driver; sys.exit(_nyx_driver.main(*sys.argv[1:]))"
)


@dataclass(frozen=True)
class Command:
    argv: tuple[str, ...]
    # By inner path.
    files: dict[str, bytes] = field(default_factory=dict)


@dataclass(frozen=True)
class Notes:
    began: bool = False
    stopped: bool = False
    # The exit code that `invoke` earned, whatever `teardown` did after it.
    code: int | None = None
    raised: Raised | None = None
    versions: dict[str, str] = field(default_factory=dict)
    unrun: str = ""
    # The numbers of the probed files that could not be read before `teardown`.
    unkept: frozenset[str] = frozenset()


@cache
def driver(name: str) -> bytes:
    return (Path(__file__).parent / "drivers" / name).read_bytes()


def python_module(layout: Layout, module: str) -> dict[str, bytes]:
    """A driver as a module in scratch. A Python of our own version is spared compiling it in every run."""
    name = _PYTHON_MODULES[module]
    compiled = f"{layout.scratch}/__pycache__/{module}.{sys.implementation.cache_tag}.pyc"
    return {f"{layout.scratch}/{module}.py": driver(name), compiled: _bytecode(name)}


@cache
def _bytecode(name: str) -> bytes:
    """In the form of PEP 552 that is used without a look at the source."""
    source, unchecked = driver(name), b"\1\0\0\0"
    code = compile(source, name, "exec", dont_inherit=True, optimize=2)
    return importlib.util.MAGIC_NUMBER + unchecked + importlib.util.source_hash(source) + marshal.dumps(code)


def notes_path(layout: Layout) -> str:
    return f"{layout.scratch}/notes"


def kept_path(layout: Layout, number: int) -> str:
    """Where the driver copies a probed file before `teardown`."""
    return f"{layout.scratch}/kept-{number}"


def command_for(
    script: Script,
    layout: Layout,
    payload: Value | None,
    workspace: Path,
    cwd: str,
    probed: Sequence[str],
    exceptions: Sequence[str],
) -> Command:
    kind = "bytes" if payload and not payload.is_text else "text"
    file = _place_in_view(script.file, workspace) if script.file else None
    if script.lang == "python":
        command = _python(script, layout, kind, file, exceptions)
    elif script.lang == "node":
        command = _node(script, layout, kind, file or f"{cwd}/harness.js")
    else:
        command = _shell(script, layout, file)
    if script.teardown:
        command.files[f"{layout.scratch}/keep"] = to_bytes(
            "".join(f"{layout.view}/{path}\n" for path in probed)
        )
    return command


def read_notes(data: bytes, lang: str) -> Notes:
    lines = [line.partition(" ") for line in data.decode(errors="replace").split("\n")]
    noted = {key: text for key, _, text in lines}
    versions = {lang: noted["version"]} if "version" in noted else {}
    if "interpreter" in noted:
        versions[f"{lang} interpreter"] = noted["interpreter"]
    versions |= {
        text.partition(" ")[0].lower(): text.partition(" ")[2] for key, _, text in lines if key == "package"
    }
    raised = None
    if names := noted.get("raised", "").split():
        raised = Raised(
            names=tuple(names), message=noted.get("message", ""), errno=noted.get("errno") or None
        )
    code = noted.get("code", "")
    return Notes(
        "began" in noted,
        "stopped" in noted,
        int(code) if re.fullmatch("[0-9]{1,3}", code) else None,
        raised,
        versions,
        noted.get("unrun", ""),
        frozenset(text for key, _, text in lines if key == "unkept"),
    )


def _place_in_view(file: Path, workspace: Path) -> str:
    return str(file.relative_to(workspace)) if workspace in file.parents else file.name


def _in_scratch(layout: Layout, **parts: str) -> dict[str, bytes]:
    return {f"{layout.scratch}/{name}.code": to_bytes(code) for name, code in parts.items() if code}


def _python(
    script: Script, layout: Layout, kind: str, file: str | None, exceptions: Sequence[str]
) -> Command:
    files = _in_scratch(layout, setup=script.setup, invoke=script.invoke, teardown=script.teardown)
    files[f"{layout.scratch}/_nyx_child.py"] = driver("python_child.py")
    files[f"{layout.scratch}/_nyx_main.py"] = b"from _nyx_child import look_up as __getattr__"
    if exceptions:
        files[f"{layout.scratch}/exceptions"] = " ".join(exceptions).encode()
    argv = (script.runtime.program, "-c", _START_PYTHON_DRIVER, layout.scratch, kind)
    return Command(
        (*argv, f"{layout.view}/{file}") if file else argv,
        files | python_module(layout, "_nyx_driver"),
    )


def _shell(script: Script, layout: Layout, file: str | None) -> Command:
    files = _in_scratch(
        layout,
        setup=script.setup and f"{script.setup}\n\n:\n",
        teardown=script.teardown and f"_nyx_teardown() {{ :; {script.teardown}\n\n}}\n",
    )
    # A file finds its neighbours through $0 or $BASH_SOURCE, so both must lead to its folder in the view.
    invoke = str(Path(file).with_name(".nyx-harness.sh")) if file else f"{layout.scratch}/invoke.code"
    files[invoke] = to_bytes(f"_nyx_invoke() {{ :; {script.invoke}\n\n}}\n")
    flags = ("-e", "-o", "pipefail") if script.lang == "bash" else ("-e",)
    name = f"{layout.view}/{file}" if file else script.lang
    arguments = (
        layout.scratch,
        str(Path(layout.view, invoke)),
        "slot" if script.has_slot else "none",
        script.runtime.program,
    )
    files[f"{layout.scratch}/driver.sh"] = driver("shell_driver.sh")
    return Command((script.runtime.program, *flags, "-c", '. "$1/driver.sh"', name, *arguments), files)


def _node(script: Script, layout: Layout, kind: str, file: str) -> Command:
    path = f"{layout.scratch}/driver.cjs"
    invoke = re.sub(r"\A#!", "//", script.invoke)
    # As a function declared beside `invoke`, `teardown` sees its names whenever the driver calls it.
    teardown = f"async function _nyx_teardown() {{ {script.teardown}\n}}" if script.teardown else ""
    begin = f";_nyx_begin({'_nyx_teardown' if teardown else ''});"
    program = "\n".join(filter(None, [script.setup, f"{begin} {invoke}", teardown]))
    files = {path: driver("node_driver.js")}
    if file.endswith(".mjs") or _ES_MODULE.search(f"{script.setup}\n{script.invoke}"):
        # A module finds its imports from where it lies, so it has to lie in the view.
        form, file = "module", str(Path(file).with_name(".nyx-harness.mjs"))
        files[file] = to_bytes(program)
    else:
        form = "script"
        files |= _in_scratch(layout, program=program)
    return Command((script.runtime.program, path, kind, form, f"{layout.view}/{Path(file)}"), files)
