"""Linux 6.1 gives a BPF program and all that it calls 512 bytes of stack, and rounds each frame up
to 32. Later kernels are more generous, so they do not notice when a change goes over.

As a program, prints each BPF program's deepest chain of calls, and fails if one is too deep."""

import struct
import sys
from collections import namedtuple
from pathlib import Path

LIMIT_BYTES = 512
FRAME_UNIT = 32
FRAME_POINTER = 10
INSTRUCTION = struct.Struct("<BBhi")
LOAD, STORE_CONSTANT, STORE = 1, 2, 3
CALL, LOAD_WIDE, COPY_REGISTER, ADD_CONSTANT = 0x85, 0x18, 0xbf, 0x07
CALL_TO_FUNCTION = 1
SYMBOL_TABLE, RELOCATIONS, FUNCTION = 2, 9, 2

Section = namedtuple("Section", "name type flags address offset size link info align entry_size")
Symbol = namedtuple("Symbol", "name info other section value size")
Function = namedtuple("Function", "name frame_bytes callees")


class BpfObject:
    def __init__(self, path):
        self.image = Path(path).read_bytes()
        start, count = struct.unpack_from("<40xQ12xH", self.image)
        self.sections = [Section(*struct.unpack_from("<IIQQQQIIQQ", self.image, start + 64 * i))
                         for i in range(count)]
        (table,) = (section for section in self.sections if section.type == SYMBOL_TABLE)
        self.names = self.content(self.sections[table.link])
        self.symbols = [Symbol(*row) for row in struct.iter_unpack("<IBBHQQ", self.content(table))]
        self.relocations = {
            (section.info, offset): self.symbols[symbol]
            for section in self.sections if section.type == RELOCATIONS
            for offset, symbol in struct.iter_unpack("<Q4xI", self.content(section))}

    def content(self, section):
        return self.image[section.offset:section.offset + section.size]

    def function(self, symbol):
        """Callees, and callbacks that are handed to helpers, are given as (section, offset)."""
        code = self.content(self.sections[symbol.section])[symbol.value:][:symbol.size]
        deepest, callees, pointers = 0, set(), set()
        for index, (op, registers, offset, constant) in enumerate(INSTRUCTION.iter_unpack(code)):
            target, source, place = registers & 15, registers >> 4, symbol.value + 8 * index
            named = self.relocations.get((symbol.section, place))
            base = {LOAD: source, STORE_CONSTANT: target, STORE: target}.get(op & 7)
            if base == FRAME_POINTER:
                deepest = max(deepest, -offset)
            elif op == COPY_REGISTER and source == FRAME_POINTER:
                pointers.add(target)
            elif op == ADD_CONSTANT and target in pointers:
                pointers.remove(target)
                deepest = max(deepest, -constant)
            elif op == CALL and source == CALL_TO_FUNCTION:
                section, origin = (named.section, named.value) if named else (symbol.section, place)
                callees.add((section, origin + 8 * (constant + 1)))
            elif op == LOAD_WIDE and named:
                callees.add((named.section, named.value + constant))
        name = self.names[symbol.name:].split(b"\0", 1)[0].decode()
        return Function(name, deepest, callees)


def cost(chain):
    return sum(-(-max(function.frame_bytes, 1) // FRAME_UNIT) * FRAME_UNIT for function in chain)


def deepest_chains(path):
    """For each function that nothing calls, the chain of calls that needs the most stack."""
    bpf = BpfObject(path)
    functions = {(symbol.section, symbol.value): bpf.function(symbol)
                 for symbol in bpf.symbols if symbol.info & 15 == FUNCTION}

    def chain_from(place):
        below = (chain_from(callee) for callee in functions[place].callees if callee in functions)
        return [functions[place], *max(below, key=cost, default=[])]

    called = {callee for function in functions.values() for callee in function.callees}
    return [chain_from(place) for place in functions if place not in called]


def describe(chain):
    return f"{cost(chain):4} " + " > ".join(f"{link.name} {link.frame_bytes}" for link in chain)


if __name__ == "__main__":
    chains = sorted(deepest_chains(sys.argv[1]), key=cost, reverse=True)
    print("\n".join(map(describe, chains)))
    if cost(chains[0]) > LIMIT_BYTES:
        sys.exit(f"Linux 6.1 refuses a chain of more than {LIMIT_BYTES} bytes.")
