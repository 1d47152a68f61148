"""Assemble and load a seccomp filter."""

import errno
import struct

from nyx_orch.backends.birdcage.kernel import libc, syscalls

ALLOW = 0x7FFF0000
ASK_SUPERVISOR = 0x7FC00000
KILL = 0x80000000

_LOAD, _AND, _JUMP, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x05, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16
_SET_MODE_FILTER = 1
_SPEC_ALLOW, _NEW_LISTENER, _WAIT_KILLABLE = 1 << 2, 1 << 3, 1 << 5

# Opcode, steps to skip if true, steps to skip if false, operand.
Code = list[tuple[int, int, int, int]]
# An argument's index, a mask, and what the masked low 32 bits must equal.
Test = tuple[int, int, int]


def fail(code: int) -> int:
    return 0x00050000 | code


def equals(argument: int, value: int) -> Test:
    return argument, 0xFFFFFFFF, value


def has_flag(argument: int, flag: int) -> Test:
    return argument, flag, flag


def always(action: int) -> Code:
    return [(_RETURN, 0, 0, action)]


def when(action: int, *tests: Test) -> Code:
    """Take the action if all tests hold. Otherwise go on to the code that follows."""
    code = always(action)
    for argument, mask, value in reversed(tests):
        load = (_LOAD, 0, 0, _ARGUMENTS + 8 * argument)
        code = [load, (_AND, 0, 0, mask), (_IF_EQUAL, 0, len(code), value), *code]
    return code


def assemble(rules: dict[str, Code], machine: str) -> bytes:
    """A call is allowed unless its rule decides otherwise."""
    numbers = syscalls.numbers_on(machine)
    program = [
        (_LOAD, 0, 0, _ARCHITECTURE),
        (_IF_EQUAL, 1, 0, syscalls.ARCHITECTURES[machine]),
        *always(KILL),
        (_LOAD, 0, 0, _NUMBER),
        # This also shuts the x32 numbers, which lie far above.
        (_IF_AT_LEAST, 0, 1, syscalls.LAST_KNOWN + 1),
        *always(fail(errno.ENOSYS)),
        *_search(sorted((numbers[name], code) for name, code in rules.items() if name in numbers)),
    ]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)


def load(program: bytes, listen: bool) -> int:
    """With `listen`, returns the descriptor on which the supervisor is asked."""
    header = struct.pack("HP", len(program) // 8, libc.address_of(program))
    # Without SPEC_ALLOW, older kernels slow the child down, and timing oracles with it.
    flags = _SPEC_ALLOW | (_NEW_LISTENER if listen else 0)
    try:
        return libc.call("seccomp", _SET_MODE_FILTER, flags | (_WAIT_KILLABLE if listen else 0), header)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return libc.call("seccomp", _SET_MODE_FILTER, flags, header)


def _search(rules: list[tuple[int, Code]]) -> Code:
    """By halves: on loading, the kernel runs the filter once for every call that exists."""
    if len(rules) > 6:
        middle = len(rules) // 2
        low, high = _search(rules[:middle]), _search(rules[middle:])
        return [(_IF_AT_LEAST, 0, 1, rules[middle][0]), (_JUMP, 0, 0, len(low)), *low, *high]
    program: Code = []
    for number, code in rules:
        body = code if len(code) == 1 else code + always(ALLOW)
        program += [(_IF_EQUAL, 0, len(body), number), *body]
    return program + always(ALLOW)
