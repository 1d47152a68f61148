"""Runs named tests under the project's own pytest, from pytest 6 and Python 3.7 on.

It appends to the file `tests` in the scratch folder, one JSON object a line: `unusable` (why no test
can be trusted), `selected` (the tests that each name stands for), and how each test began and ended.
"""

import gc
import json
import os
import sys
import traceback

import _nyx_driver as driver  # type: ignore[import-not-found]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

VIEW = os.environ["NYX_VIEW"]
RECORDS = os.open(driver.SCRATCH + "/tests", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
# Tests may patch any of these while their outcome is recorded.
_write, _dumps, _exit = os.write, json.dumps, os._exit
_UNITTEST_FIXTURES = {"setUp", "asyncSetUp", "tearDown", "asyncTearDown", "doCleanups"}
_NO_SOURCE = {"build", "dist", "docs", "examples", "node_modules", "site-packages", "test", "tests"}


def record(**fields: object) -> None:
    if os.getpid() == driver.OWN_PID:
        _write(RECORDS, _dumps(fields).encode() + b"\n")


def is_in_tree(file: str) -> bool:
    return file.startswith(VIEW + "/") and "-packages/" not in file


def first_line(error: BaseException) -> str:
    try:
        line = next((line for line in str(error).splitlines() if line.strip()), "")
    except Exception:  # Its `__str__` is the project's code too.
        return ""
    # Cut between words: half of a secret could no longer be redacted.
    return line if len(line) <= 300 else line[:300].rpartition(" ")[0] + " ..."


def status_of(error: BaseException, test_file: str) -> str:
    """What an exception that ended a test's call says of it."""
    if type(error).__name__.endswith("ExceptionGroup"):
        statuses = {status_of(each, test_file) for each in error.exceptions}  # type: ignore[attr-defined]
        return statuses.pop() if len(statuses) == 1 else "raised"
    codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    names, said = {code.co_name for code in codes}, first_line(error)
    if any(code.co_name in _UNITTEST_FIXTURES for code in codes if is_test_code(code, test_file)):
        return "error"
    is_pytests = type(error).__name__ == "Failed"
    if is_pytests and said.startswith("Timeout"):
        return "timed_out"
    if (
        said.startswith(("Regex pattern", "Pattern '"))
        or ("_raiseFailure" in names and '" does not match "' in said)
        or (said.startswith("DID NOT WARN") and "matching the regex" in said)
    ):
        return "reworded"
    if is_pytests:
        # pytest and its plugins also fail tests that they cannot run.
        is_own = any(is_test_code(code, test_file) for code in codes[-3:])
        return "failed" if is_own or said.startswith("DID NOT") else "error"
    # An `assert` of the code under test is a crash like any other.
    is_crash = codes and is_in_tree(codes[-1].co_filename) and not is_test_code(codes[-1], test_file)
    return "failed" if isinstance(error, AssertionError) and not is_crash else "raised"


def is_test_code(code: "Any", test_file: str) -> bool:
    # pytest's cached bytecode keeps the path of the checkout.
    file = code.co_filename.replace(os.environ.get("NYX_WORKSPACE", VIEW) + "/", VIEW + "/", 1)
    return file == test_file or (is_in_tree(file) and "test" in file[len(VIEW) :].lower())


def sources_of_the_tree() -> "Iterator[tuple[str, str]]":
    """Each package or module that the tree holds, and the folder from which it would be imported."""
    for folder, folders, files in os.walk(VIEW):
        if "__init__.py" in files and folder != VIEW:
            yield os.path.basename(folder), os.path.dirname(folder)
        elif folder == VIEW or os.path.basename(folder) in ("src", "lib"):
            yield from ((name[:-3], folder) for name in files if name.endswith(".py"))
        is_last = "pyvenv.cfg" in files or ("__init__.py" in files and folder != VIEW)
        is_deep = folder[len(VIEW) :].count("/") >= 4
        folders[:] = [n for n in folders if not (is_last or is_deep or n in _NO_SOURCE or n[0] == ".")]


def shadowing() -> str:
    """Says which of the tree's packages was imported from another copy, if one was."""
    files = {
        name: str(getattr(module, "__dict__", {}).get("__file__") or "")
        for name, module in list(sys.modules.items())
    }
    standard = os.path.dirname(os.__file__)
    for name, folder in sources_of_the_tree():
        file = files.get(name)
        if not file or is_in_tree(file) or (file.startswith(standard) and "-packages/" not in file):
            continue
        # A package that only has the same name has other modules.
        parts = [os.path.join(folder, *each.split(".")) for each in files if each.split(".")[0] == name]
        if 2 * sum(os.path.exists(part) or os.path.exists(part + ".py") for part in parts) > len(parts):
            place = os.path.relpath(folder, VIEW)
            return (
                f"`{name}` was imported from {file}, which shadows the project's own in {place}/\n"
                f"Run `pip install -e {'.' if place in ('.', 'src', 'lib') else './' + place}`, "
                f"or add `{place}` to pytest's `pythonpath`."
            )
    return ""


def plugin_for(pytest: "Any", wanted: "list[str]") -> "Any":  # noqa: C901
    class Plugin:
        def __init__(self) -> None:
            self.names: dict[Any, str] = {}

        def pytest_addoption(self, parser: "Any") -> None:
            """nyx-orch's own plugin is switched off here, but `addopts` may have its flag."""
            parser.addoption("--nyx-orch", action="store_true")

        @pytest.hookimpl(hookwrapper=True)  # type: ignore[untyped-decorator]
        def pytest_load_initial_conftests(self, early_config: "Any", args: "list[str]") -> "Any":
            """Workers would run tests where this plugin is not, and a tracer flips tests of timing."""
            # The project's own code is about to load, and may have its own view on the collector.
            gc.freeze()
            gc.enable()
            for plugin, flags in (
                ("xdist", ["-n0"]),
                ("pytest_cov", ["--no-cov"]),
                ("randomly", ["--randomly-dont-reorganize"]),
            ):
                if early_config.pluginmanager.hasplugin(plugin):
                    args += flags
            # pytest-cov starts in this same hook, from what was parsed before it.
            early_config.known_args_namespace.no_cov = True
            yield

        def pytest_collectreport(self, report: "Any") -> None:
            if report.failed:
                said = [line[1:].strip() for line in str(report.longrepr).splitlines() if line[:2] == "E "]
                record(unusable=f"{report.nodeid} cannot be collected: {(said or ['see its output'])[-1]}")
            elif report.skipped:
                record(
                    skipped_file=report.nodeid, message=str(report.longrepr[-1]).replace("Skipped: ", "", 1)
                )

        @pytest.hookimpl(trylast=True)  # type: ignore[untyped-decorator]
        def pytest_collection_modifyitems(self, items: "list[Any]") -> None:
            """Select here, since pytest runs nothing once one of the names that it is given is missing."""
            found: dict[str, list[str]] = {name: [] for name in wanted}
            for item in items:
                file = os.path.relpath(str(getattr(item, "path", None) or item.fspath), VIEW)
                test = file + "::" + item.nodeid.partition("::")[2]
                for name in wanted:
                    if test == name or test.startswith((name + "[", name + "::", name + "/")):
                        found[name].append(self.names.setdefault(item, test))
            items[:] = self.names
            record(selected=found)

        def pytest_runtest_logstart(self) -> None:
            driver.note("began", "")

        @pytest.hookimpl(tryfirst=True)  # type: ignore[untyped-decorator]
        def pytest_runtest_setup(self, item: "Any") -> None:
            record(test=self.names[item], status="unfinished")

        @pytest.hookimpl(hookwrapper=True)  # type: ignore[untyped-decorator]
        def pytest_runtest_makereport(self, item: "Any", call: "Any") -> "Any":
            # pytest's own formatting is slow, and crashes while a test has `os.name` patched.
            item.repr_failure = item._repr_failure_py = plain_traceback
            report = (yield).get_result()
            error = call.excinfo.value if call.excinfo else None
            fields = {"status": "passed" if call.when == "call" else "", "seconds": report.duration}
            if report.skipped or hasattr(report, "wasxfail"):
                why = "an expected failure" if hasattr(report, "wasxfail") else first_line(error or Warning())
                fields.update(status="skipped", message=why)
            elif error:
                status = status_of(error, f"{VIEW}/{self.names[item].partition('::')[0]}")
                fields.update(status=status if call.when == "call" else "error", **described(error))
            elif report.failed:
                fields.update(status="error", message=str(report.longrepr)[:300])
            record(test=self.names[item], is_last=call.when == "teardown", **fields)

        def pytest_unconfigure(self) -> None:
            if self.names:
                finish(0)

    return Plugin()


def plain_traceback(excinfo: "Any", style: object = None) -> str:
    frames = excinfo.tb
    while frames and frames.tb_next and "-packages/" in frames.tb_frame.f_code.co_filename:
        frames = frames.tb_next
    return "".join(traceback.format_exception(excinfo.type, excinfo.value, frames, limit=-20))


def described(error: BaseException) -> "dict[str, object]":
    while len(getattr(error, "exceptions", ())) == 1 and type(error).__name__.endswith("ExceptionGroup"):
        error = error.exceptions[0]  # type: ignore[attr-defined]
    return {
        "message": first_line(error),
        "raised": driver.names_of(error),
        "errno": driver.system_error(error),
    }


def finish(code: int) -> None:
    """End at once: threads that a test left behind would hold the process."""
    driver.note("stopped", "")
    shadow = shadowing()
    if shadow:
        record(unusable=shadow)
    record(finished=True)
    try:
        driver.note_packages()
        sys.stdout.flush()
    finally:
        _exit(code)


def main(*flags: str) -> None:
    # Starting pytest makes many objects and little garbage, and a proof starts it eight times.
    gc.disable()
    sys.path[0] = os.getcwd()
    driver.open_notes()
    driver.note("version", sys.version.split()[0])
    driver.note("interpreter", sys.executable)
    try:
        import pytest
    except ImportError as error:
        record(
            unusable=f"{sys.executable} has no pytest ({error})\n"
            "Activate the environment in which the project's tests run, or install pytest there."
        )
        _exit(1)
    wanted = driver.payload("text").splitlines()
    paths = dict.fromkeys(f"{VIEW}/{name.partition('::')[0]}" for name in wanted)
    files = [path for path in paths if os.path.exists(path)]
    if not files:
        record(selected={name: [] for name in wanted})
        finish(0)
    sys.argv = ["pytest", *flags, "--maxfail=0", "--color=no", "-q", "-p", "no:nyx_orch", *files]
    finish(int(pytest.main(sys.argv[1:], plugins=[plugin_for(pytest, wanted)])))
