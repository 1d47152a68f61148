import pytest

from nyx_orch.orchestrator.languages import slots
from nyx_orch.orchestrator.languages.table import LANGUAGES

SLOTS = [
    ("python", "print(\"a\", @PAYLOAD, 'b')"),
    ("python", '# it\'s\nx = "\\"" + @PAYLOAD'),
    ("python", 'x = """a\n"b"\n""" + @PAYLOAD'),
    ("python", 'f"dir/{@PAYLOAD}"'),
    ("python", 'x = "#"; y = @PAYLOAD'),
    ("python", "f\"{'me@x' + @PAYLOAD}\""),
    ("sh", 'echo $((1 << n)) "$((1 << n))"\ncat @PAYLOAD'),
    ("sh", "cat <<END.TXT\n'\nEND.TXT\ncat @PAYLOAD"),
    ("node", "f('a', @PAYLOAD) // it's"),
    ("node", "`a ${f({b: 1}, @PAYLOAD)} c`"),
    ("node", "s.replace(/['\"`/]/g, '') + @PAYLOAD"),
    ("node", "/* ' */ a / 2 + @PAYLOAD / 3"),
    ("sh", "cat dir/@PAYLOAD"),
    ("sh", 'x="$(cat @PAYLOAD)"'),
    ("sh", 'echo "$(echo "a")" $# @PAYLOAD # it\'s'),
    ("sh", "cat <<E\nit's\nE\necho @PAYLOAD"),
    ("sh", "echo \\' `cat @PAYLOAD`"),
    ("bash", "case a in a) cat <<< @PAYLOAD;; esac"),
    ("bash", "echo $((1 << 2)) $'\\'' @PAYLOAD"),
    ("ruby", 'puts "a #{f("b", @PAYLOAD)} it\'s"'),
    ("ruby", "s.gsub(/['#]/, ?') + %q(\") + $' + @PAYLOAD"),
    ("ruby", "f(<<~A, a / 2 % 3)\n  it's #{@PAYLOAD}\n  A\n"),
    ("ruby", "=begin\nit's\n=end\nlist <<@PAYLOAD"),
    ("php", "#[A] function f() { /* ' */ return 'a\\'' . @PAYLOAD; } # it's"),
    ("php", "$a = <<<'A'\n it's\n A; ?> it's <?= @PAYLOAD ?>"),
    ("java", 'f(\'"\', """\n a " b""", @PAYLOAD); // it\'s'),
]
IN_STRINGS = [
    ("ruby", '"#{a} @PAYLOAD"'),
    ("ruby", "'#{@PAYLOAD}'"),
    ("ruby", "`cat #{f('@PAYLOAD')}`"),
    ("ruby", "x = %w[a @PAYLOAD]"),
    ("ruby", "x = <<~'A'\n  #{@PAYLOAD}\nA"),
    ("php", 'echo "dir/{@PAYLOAD}";'),
    ("php", "echo <<<A\n@PAYLOAD\nA;"),
    ("java", 'f("""\n" @PAYLOAD""");'),
    ("python", "open('dir/@PAYLOAD')"),
    ("python", 'x = """\n@PAYLOAD\n"""'),
    ("python", 'f"{a} @PAYLOAD"'),
    ("python", 'f"{{@PAYLOAD}}"'),
    ("python", "f\"{g('@PAYLOAD')}\""),
    ("python", 'print(@PAYLOAD, b"@PAYLOAD")'),
    ("node", 'f("@PAYLOAD")'),
    ("node", "`${a} @PAYLOAD`"),
    ("node", "x = /@PAYLOAD/"),
    ("sh", 'cat "@PAYLOAD"'),
    ("sh", "sh -c 'cat @PAYLOAD'"),
    ("sh", 'echo "$(date) @PAYLOAD"'),
    ("sh", "cat <<-'E'\n\t@PAYLOAD\n\tE"),
]


def fill_slots(lang, code):
    return slots.fill_slots(code, LANGUAGES[lang].spans(code), LANGUAGES[lang].reference)


@pytest.mark.parametrize(("lang", "code"), SLOTS)
def test_a_slot_in_code_is_filled(lang, code):
    found = fill_slots(lang, code)
    assert (found.filled, found.in_string) == (1, None)
    assert "@PAYLOAD" not in found.code


@pytest.mark.parametrize(("lang", "code"), IN_STRINGS)
def test_a_slot_in_a_string_is_found(lang, code):
    assert fill_slots(lang, code).in_string == code[: code.rindex("@PAYLOAD")].count("\n") + 1


@pytest.mark.parametrize(("lang", "start"), [("python", "#"), ("sh", "true #"), ("node", "//")])
def test_a_comment_delivers_nothing(lang, start):
    found = fill_slots(lang, f"{start} @PAYLOAD NYX_PAYLOAD_PATH")
    assert (found.filled, found.in_string, found.reads_path) == (0, None, False)
