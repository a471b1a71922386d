"""The x86 instructions of a PE file, by a linear sweep of its executable sections."""

import functools
from dataclasses import dataclass
from typing import Any

import iced_x86
import numpy as np

from bytewall.corpus.files.pe import parse_headers, sections_of

_BITNESS_BY_MAGIC = {0x10B: 32, 0x20B: 64}
_MACHINES = {0, 0x14C, 0x8664}  # disarmed, x86, x64
_CLR_DIRECTORY = 14
_IL_ONLY = 1
_PACKED_ENTROPY = 7.2  # bits a byte; compiled code stays near 6.5, and random bytes mostly decode
_MOST_INVALID = 0.1
# Read as x86, other processors' code (ARM, Thumb, ARM64, MIPS, RISC-V) has 12% or more of these, and
# bytes that agree 1.5 times as often in step. Compiled x86 reaches one figure at most.
_MOST_UNCOMPILED = 0.09
_MOST_IN_STEP = 1.35
_UNCOMPILED = """INVALID IN OUT INSB INSW INSD OUTSB OUTSW OUTSD HLT CLI STI IRET IRETD IRETQ RETF INTO INT1
    AAA AAS AAD AAM DAA DAS ARPL BOUND LES LDS SALC XLATB LAHF SAHF CMC STD WAIT ENTER RCL RCR
    LOOP LOOPE LOOPNE JECXZ JRCXZ LODSB LODSD SCASB SCASD CMPSB CMPSD"""


@dataclass(frozen=True, eq=False)
class Code:
    """Parallel arrays over the valid instructions, in file order."""

    bitness: int
    offsets: np.ndarray
    lengths: np.ndarray
    mnemonics: np.ndarray  # iced_x86.Mnemonic
    flow: np.ndarray  # iced_x86.FlowControl


def decode(data: bytes) -> Code | None:
    """None if there is no usable code: .NET, resources only, packed, malformed, or not x86."""
    headers = parse_headers(data)
    if not headers or headers.FILE_HEADER.Machine not in _MACHINES or _is_managed(headers):
        return None
    if not (bitness := _BITNESS_BY_MAGIC.get(headers.OPTIONAL_HEADER.Magic)):
        return None
    sweeps, covered = [], 0
    for section in sections_of(headers, len(data)):
        start = max(section.start, covered)
        # The zeros that pad a section would decode as `add [eax], al`.
        if section.executable and (body := bytes(data[start : section.stop]).rstrip(b"\0")):
            covered = section.stop
            if (sweep := _sweep(body, start, bitness)) is not None:
                sweeps.append(sweep)
    if not sweeps:
        return None
    offsets, lengths, opcodes = np.concatenate(sweeps, axis=1)
    mnemonics, flow = _opcode_tables()
    return Code(bitness, offsets.astype(np.int32), lengths.astype(np.int8), mnemonics[opcodes], flow[opcodes])


@functools.cache
def mnemonic_names() -> dict[int, str]:
    return {number: name.lower() for name, number in _members(iced_x86.Mnemonic).items()}


def _sweep(body: bytes, start: int, bitness: int) -> np.ndarray | None:
    """Rows of offsets, lengths and opcodes; None if `body` does not look like code."""
    if _entropy(body) > _PACKED_ENTROPY:
        return None
    # Python's cost is per attribute read, so read two and look the rest up by opcode.
    packed = np.fromiter((each.code << 4 | each.len for each in iced_x86.Decoder(bitness, body)), np.int64)
    opcodes, lengths = packed >> 4, packed & 15
    valid = opcodes != iced_x86.Code.INVALID
    if valid.mean() < 1 - _MOST_INVALID or _is_for_another_processor(body, opcodes):
        return None
    return np.stack([start + lengths.cumsum() - lengths, lengths, opcodes])[:, valid]


def _is_for_another_processor(body: bytes, opcodes: np.ndarray) -> bool:
    """`Machine` cannot tell: disarming zeroes it, and ARM64EC files say x64."""
    uncompiled = [getattr(iced_x86.Mnemonic, name) for name in _UNCOMPILED.split()]
    if np.isin(_opcode_tables()[0], uncompiled)[opcodes].mean() <= _MOST_UNCOMPILED:
        return False
    # With instructions of fixed width, a byte's value depends on its offset modulo four.
    values = np.frombuffer(body, np.uint8)
    counts = np.array([np.bincount(values[lane::4], minlength=256)[1:] for lane in range(4)], float)
    totals, equal_pairs = counts.sum(1), counts @ counts.T
    in_step, pairs_in_step = equal_pairs.trace() - totals.sum(), totals @ (totals - 1)
    across, pairs_across = equal_pairs.sum() - equal_pairs.trace(), totals.sum() ** 2 - totals @ totals
    return bool(in_step * pairs_across > _MOST_IN_STEP * across * pairs_in_step)


def _entropy(body: bytes) -> float:
    stride = len(body) // 2**16 | 1  # a sample is enough; odd, so that it does not follow alignment
    counts = np.bincount(np.frombuffer(body, np.uint8)[::stride])
    shares = counts[counts > 0] / counts.sum()
    return float(-(shares * np.log2(shares)).sum())


def _is_managed(headers: Any) -> bool:
    directories = headers.OPTIONAL_HEADER.DATA_DIRECTORY
    if len(directories) <= _CLR_DIRECTORY or not (address := directories[_CLR_DIRECTORY].VirtualAddress):
        return False
    flags = headers.get_dword_at_rva(address + 16)
    return flags is None or bool(flags & _IL_ONLY)


@functools.cache
def _opcode_tables() -> np.ndarray:
    opcodes = _members(iced_x86.Code).values()
    tables = np.zeros((2, max(opcodes) + 1), np.int16)
    instruction = iced_x86.Instruction()
    for opcode in opcodes:
        instruction.code = opcode
        tables[:, opcode] = instruction.mnemonic, instruction.flow_control
    return tables


def _members(enumeration: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(enumeration).items() if isinstance(value, int)}
