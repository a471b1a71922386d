"""Packs goodware with UPX, so that the packer's stubs are known as common software."""

from itertools import product

import pefile

from programs import archives
from programs.pins import run, tools

_METHODS = "--nrv2b", "--nrv2d", "--nrv2e", "--lzma"
_X86, _X64 = 0x14C, 0x8664


def goodware(paths, folder):
    """Of these files, an .exe and a .dll of 32 and of 64 bits, packed by each method of each UPX."""
    kinds = {}
    for path in sorted(paths, key=lambda path: path.stat().st_size, reverse=True):
        header = pefile.PE(data=path.read_bytes(), fast_load=True).FILE_HEADER
        if header.Machine in (_X86, _X64) and path.stat().st_size > 50_000:
            kinds[header.Machine, header.IMAGE_FILE_DLL] = path  # the smallest comes last
    # The newer UPX needs a newer C library than the system may have.
    libraries = archives.unpacked(*tools("upx libraries")) / "usr/lib/x86_64-linux-gnu"
    loader = libraries / "ld-linux-x86-64.so.2", "--library-path", libraries
    for pin, method, path in product(tools("upx"), _METHODS, kinds.values()):
        out = folder / f"{pin.version}{method[1:]}-{path.name}"
        run(*loader, archives.unpacked(pin) / "usr/bin/upx-ucl", "--force", "-8", method, "-o", out, path)
