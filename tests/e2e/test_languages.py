"""Ruby, PHP and Java keep the promises of a Python harness."""

import shutil
from functools import cache

import pytest

from support.host import lacking
from support.specs import errors, harness, outcome, run_table

FIRED = "confirmed oracle_fired"
SILENT = "not_confirmed oracle_silent"
REJECTED = "not_confirmed rejected"
FAILED = "inconclusive trigger_failed"
SWALLOWED = "inconclusive error_swallowed"
DENIED = "inconclusive sandbox_denied"
NO_SETUP = "errored setup_failed"
FLAG = {"sink_probe": "flag"}
SLOW = {"slower_than": "500ms"}
BYTES = {"payload": {"hex": "00ff0a"}, "oracle": {"output_contains": "00ff0a."}}

FILES = {
    "lib/guard.rb": "module Guard; class Refused < ArgumentError; end; end",
    "checks/near.rb": "MARK = 'HIT'",
    "checks/check.rb": "require_relative 'near'\r\nputs MARK if __FILE__ == $0 && @PAYLOAD == 'bad'\r\n",
    "guard.php": "<?php namespace Guard; class Refused extends \\DomainException {}",
    "checks/near.php": "<?php const MARK = 'HIT';",
    "checks/check.php": "\ufeff<?php declare(strict_types=1);\nrequire __DIR__ . '/near.php';\n"
    "if (@PAYLOAD === 'bad') echo MARK; ?>\nIt's done",
    # A constant is copied into the class that uses it, so a stale harness would miss the undo.
    "src/app/Guard.java": "package app; public class Guard { public static final boolean IS_ON = true; }",
    "checks/Check.java": "package checks; public class Check { public static void main(String[] all) {"
    " for (byte each : @PAYLOAD) System.out.printf(\"%02x\", each); System.out.print('.'); } }",
}


def ruby(on_trigger, **keys):
    return harness(f"if @PAYLOAD == 'bad' then {on_trigger} end", "ruby", **keys)


def php(on_trigger, **keys):
    return harness(f"if (@PAYLOAD === 'bad') {{ {on_trigger}; }}", "php", **keys)


def java(payload, **keys):
    """All of these share one compilation."""
    code = {
        "setup": [
            "import java.nio.file.*; import static java.lang.System.getenv;",
            'Path flag = Paths.get("flag");',
            'Files.createTempFile("a", "b");',
            'if (getenv("SLOW_SETUP") != null) Thread.sleep(700);',
        ],
        "teardown": 'Files.deleteIfExists(flag); if (getenv("BAD_TEARDOWN") != null) throw new Error();',
    }
    invoke = """\
switch (@PAYLOAD) {
  case "é😀": System.out.println("HIT"); return;
  case "flag": Files.createFile(flag); throw new Error();
  case "number": Integer.parseInt(@PAYLOAD);
  case "outside": Files.readAllBytes(Paths.get(getenv("OUTSIDE")));
  case "memory": throw new OutOfMemoryError();
  case "exit": System.exit(3);
  case "thread":
    Thread late = new Thread(() -> java.util.concurrent.locks.LockSupport.parkNanos(60_000_000_000L));
    late.setDaemon(true); late.start(); break;
  case "pool": java.util.stream.IntStream.range(0, 99).parallel().sum(); new java.util.Timer(true); break;
  case "slow": Thread.sleep(60000);
}"""
    return harness(invoke, "java", code, payload=payload, **keys)


RUBY = {
    "bytes": (FIRED, harness('puts "#{@PAYLOAD.unpack1("H*")}."', "ruby", **BYTES)),
    "text": (FIRED, harness("puts :HIT if @PAYLOAD.size == 2", "ruby", payload="é😀")),
    "file": (FIRED, harness(None, "ruby", {"file": "checks/check.rb"})),
    "one-scope": (FIRED, ruby("b = a", code={"setup": "a = 'HIT'", "teardown": "puts b"})),
    "base-class": (
        REJECTED,
        ruby("require 'guard'; raise Guard::Refused", rejected_when={"raised": "ArgumentError"}),
    ),
    "qualified": (FIRED, ruby("require 'json'; JSON.parse('{')", oracle={"raised": "JSON::ParserError"})),
    "exit": (REJECTED, ruby("exit 3", rejected_when={"exit_code": 3})),
    "syntax": (NO_SETUP, ruby("puts(")),
    "setup-exits": (NO_SETUP, ruby("", code={"setup": "exit"})),
    "teardown-fails": (
        FAILED,
        ruby("a = 1", code={"teardown": "raise if a"}, rejected_when={"exit_code": 1}),
    ),
    "tidied": (
        FIRED,
        ruby("File.write('flag', ''); raise", code={"teardown": "File.delete('flag') rescue 0"}, oracle=FLAG),
    ),
    "denied": (DENIED, ruby("File.read(ENV['OUTSIDE'])", rejected_when={"raised": "StandardError"})),
    "orderly-exit": (SILENT, ruby("exit")),
    "abrupt-exit": (SWALLOWED, ruby("exit!(0)")),
    "lost-thread": (FAILED, ruby("Thread.new { sleep 9; puts :HIT }")),
    "failed-thread": (SWALLOWED, ruby("t = Thread.new { raise }; Thread.pass while t.alive?")),
    "crash": (FIRED, ruby("Process.kill(:SEGV, $$)", oracle={"crashed": "SIGSEGV"})),
    "slow": (FIRED, ruby("sleep 60", oracle=SLOW)),
    "slow-setup": (SILENT, ruby("", code={"setup": "sleep 0.7"}, oracle=SLOW)),
}
PHP = {
    "bytes": (FIRED, harness("echo bin2hex(@PAYLOAD), '.'", "php", **BYTES)),
    "file": (FIRED, harness(None, "php", {"file": "checks/check.php"})),
    "one-scope": (FIRED, php("$b = $a", code={"setup": "<?php $a = 'HIT'", "teardown": "echo $b ?? ''"})),
    "base-class": (
        REJECTED,
        php(
            "throw new Refused",
            code={"setup": "require 'guard.php'; use Guard\\Refused;"},
            rejected_when={"raised": "\\LogicException"},
        ),
    ),
    "qualified": (
        FIRED,
        php("require 'guard.php'; throw new Guard\\Refused", oracle={"raised": "Guard\\Refused"}),
    ),
    "warning-is-no-output": (SILENT, harness("[][@PAYLOAD]", "php", payload="HIT")),
    "dies": (SWALLOWED, php("die('no database')")),
    "always-exits": (SILENT, harness("die(@PAYLOAD)", "php")),
    "warning": (SWALLOWED, php("echo $misspelt")),
    "exit": (REJECTED, php("exit(3)", rejected_when={"exit_code": 3})),
    "syntax": (NO_SETUP, php("echo(")),
    "setup-exits": (NO_SETUP, php("", code={"setup": "exit"})),
    "teardown-fails": (
        FAILED,
        php("$a = 1", code={"teardown": "if (isset($a)) throw new Error"}, rejected_when={"exit_code": 255}),
    ),
    "tidied": (FIRED, php("touch('flag'); exit(1)", code={"teardown": "@unlink('flag')"}, oracle=FLAG)),
    "denied": (DENIED, php("file(getenv('OUTSIDE')) or exit(1)", rejected_when={"exit_code": 1})),
    "memory-limit": (
        "inconclusive limit_reached",
        php("ini_set('memory_limit', '8M'); str_repeat(@PAYLOAD, 1 << 24)", rejected_when={"exit_code": 255}),
    ),
    "slow": (FIRED, php("sleep(60)", oracle=SLOW)),
    "slow-setup": (SILENT, php("", code={"setup": "usleep(700000)"}, oracle=SLOW)),
}
JAVA = {
    "text": (FIRED, java("é😀")),
    "bytes-in-a-file": (FIRED, harness(None, "java", {"file": "checks/Check.java"}, **BYTES)),
    "base-class": (REJECTED, java("number", rejected_when={"raised": "java.lang.IllegalArgumentException"})),
    "exit": (REJECTED, java("exit", rejected_when={"exit_code": 3})),
    "syntax": (NO_SETUP, harness("int n = @PAYLOAD;", "java")),
    "teardown-fails": ("errored control_failed", java("bad", sandbox={"env": {"BAD_TEARDOWN": "1"}})),
    "tidied": (FIRED, java("flag", oracle=FLAG)),
    "denied": (DENIED, java("outside", rejected_when={"raised": "IOException"})),
    "memory-limit": ("inconclusive limit_reached", java("memory", rejected_when={"raised": "Throwable"})),
    "lost-thread": (FAILED, java("thread")),
    "idle-threads": (SILENT, java("pool")),
    "slow": (FIRED, java("slow", oracle=SLOW)),
    "slow-setup": (SILENT, java("bad", oracle=SLOW, sandbox={"env": {"SLOW_SETUP": "1"}})),
    "undo": (
        "fixed oracle_silent",
        harness(
            'if (!app.Guard.IS_ON && @PAYLOAD.equals("bad")) System.out.println("HIT");',
            "java",
            {"classpath": "src"},
            baseline={"undo": {"file": "src/app/Guard.java", "replace": "true", "with": "false"}},
        ),
    ),
}
TABLES = {"ruby": RUBY, "php": PHP, "javac": JAVA}


@pytest.fixture(scope="module")
def results_of(tmp_path_factory):
    (canary := tmp_path_factory.mktemp("outside") / "canary").write_text("not for the sandbox")

    @cache
    def results(program):
        if not shutil.which(program):
            lacking(f"{program} is not installed")
        folder = tmp_path_factory.mktemp(program)
        return run_table(folder, TABLES[program], "--env", f"OUTSIDE={canary}", files=FILES)

    return results


@pytest.mark.parametrize(("program", "name"), [(kind, name) for kind in TABLES for name in TABLES[kind]])
def test_verdict(results_of, program, name):
    result = results_of(program)[name]
    assert outcome(result) == TABLES[program][name][0], result["message"]


@pytest.mark.parametrize(
    ("program", "words"), [("ruby", "syntax error"), ("php", "syntax error"), ("javac", "int n = @PAYLOAD;")]
)
def test_code_that_does_not_compile_shows_why(results_of, program, words):
    assert words in results_of(program)["syntax"]["message"]


def test_only_java_takes_a_classpath(tmp_path):
    (problem,) = errors(tmp_path, harness(code={"classpath": "lib/*"}))
    assert "is for Java" in problem.message
