"""The filter for each architecture, run in a small interpreter: one machine can load only its own."""

import errno
import socket
import struct

import pytest

from nyx_orch.backends.birdcage.kernel import bpf, seccomp, syscalls


def decide(program, machine, number, *arguments):
    data = struct.pack("IIQ6Q", number, syscalls.ARCHITECTURES[machine], 0, *(*arguments, *[0] * 6)[:6])
    steps, value, index = list(struct.iter_unpack("HBBI", program)), 0, 0
    while True:
        opcode, if_true, if_false, operand = steps[index]
        index += 1
        match opcode:
            case 0x20:
                (value,) = struct.unpack_from("I", data, operand)
            case 0x54:
                value &= operand
            case 0x05:
                index += operand
            case 0x15:
                index += if_true if value == operand else if_false
            case 0x35:
                index += if_true if value >= operand else if_false
            case _:
                return operand


@pytest.mark.parametrize("abi", [1, 4, 9])
@pytest.mark.parametrize("namespaces", [True, False])
@pytest.mark.parametrize("machine", syscalls.ARCHITECTURES)
def test_each_call_meets_its_own_rule(machine, namespaces, abi):
    rules, numbers = seccomp.rules(namespaces, abi), syscalls.numbers_on(machine)
    program = bpf.assemble(rules, machine)
    assert set(rules) <= set(syscalls.numbers_on("x86_64"))
    names = {number: name for name, number in numbers.items() if name in rules}
    for number in range(syscalls.LAST_KNOWN + 1):
        alone = bpf.assemble({names[number]: rules[names[number]]} if number in names else {}, machine)
        assert decide(program, machine, number, 2, 1) == decide(alone, machine, number, 2, 1)
    assert decide(program, machine, numbers["ptrace"]) == bpf.fail(errno.EPERM)
    # The kernel reads an int, so the high half of the register must not change the answer.
    vsock = 40
    assert decide(program, machine, numbers["socket"], vsock | 2 << 32) == bpf.fail(errno.EACCES)
    wanted = bpf.ALLOW if namespaces else bpf.ASK_SUPERVISOR
    assert decide(program, machine, numbers["socket"], socket.AF_INET | 1 << 32) == wanted


def test_other_calling_conventions_are_shut():
    program = bpf.assemble(seccomp.rules(True, 9), "x86_64")
    assert decide(program, "aarch64", 0) == bpf.KILL
    assert decide(program, "x86_64", 0x40000000 | 41) == bpf.fail(errno.ENOSYS)
