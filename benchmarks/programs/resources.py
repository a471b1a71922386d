"""The resources that authors give their programs: an icon, a version and a manifest."""

import io
import random
import struct

import pefile
from PIL import Image, ImageDraw

_ICON, _ICON_GROUP, _VERSION, _MANIFEST = 3, 14, 16, 24


def own_icon(package):
    """An icon file that no other package has."""
    chance = random.Random(package)
    image = Image.new("RGBA", (256, 256))
    for _ in range(8):
        x, y, size = chance.randrange(160), chance.randrange(160), chance.randrange(40, 96)
        ImageDraw.Draw(image).ellipse((x, y, x + size, y + size), tuple(chance.randbytes(3)))
    image.save(icon := io.BytesIO(), "ICO", sizes=[(16, 16), (32, 32), (48, 48)], bitmap_format="bmp")
    return icon.getvalue()


def version_strings(package, version):
    return {
        "CompanyName": f"The {package} developers",
        "FileDescription": package,
        "FileVersion": version,
        "LegalCopyright": f"Copyright (C) The {package} developers",
        "ProductName": package,
    }


def with_resources(program, icon, manifest, strings=None):
    """A program that has no resources, with a section of them added."""
    count = int.from_bytes(icon[4:6], "little")
    entries = [struct.unpack_from("<8sII", icon, 6 + 16 * index) for index in range(count)]
    group = [struct.pack("<8sIH", looks, size, at) for at, (looks, size, _) in enumerate(entries, 1)]
    kinds = {
        _ICON: [icon[at : at + size] for _, size, at in entries],
        _ICON_GROUP: [icon[:6] + b"".join(group)],
    }
    kinds |= ({_VERSION: [_version(strings)]} if strings else {}) | {_MANIFEST: [manifest]}

    pe = pefile.PE(data=program, fast_load=True)
    header, address = pe.OPTIONAL_HEADER, pe.OPTIONAL_HEADER.SizeOfImage
    content = _tree(kinds, address)
    stored = _padded(content, header.FileAlignment)
    section = struct.pack("<8s4I12xI", b".rsrc", len(content), address, len(stored), len(program), 0x40000040)
    pe.set_bytes_at_offset(pe.sections[-1].get_file_offset() + len(section), section)
    pe.FILE_HEADER.NumberOfSections += 1
    header.SizeOfImage += len(_padded(content, header.SectionAlignment))
    header.DATA_DIRECTORY[2].VirtualAddress, header.DATA_DIRECTORY[2].Size = address, len(content)
    return bytes(pe.write()) + stored


def _padded(content, alignment=4):
    return content + bytes(-len(content) % alignment)


def _tree(kinds, address):
    """Three levels of directories (kind, number, language), then each resource's entry and its bytes."""

    def directory(entries):
        return struct.pack("<14xH", len(entries)) + b"".join(struct.pack("<II", *each) for each in entries)

    subdirectory, contents = 1 << 31, [content for each in kinds.values() for content in each]
    numbers_at = 16 + 8 * len(kinds)
    languages_at = numbers_at + 16 * len(kinds) + 8 * len(contents)
    entries_at = languages_at + 24 * len(contents)
    bytes_at = entries_at + 16 * len(contents)
    root, numbers, languages, entries, data = [], b"", b"", b"", b""
    for kind, resources in kinds.items():
        root.append((kind, subdirectory | numbers_at + len(numbers)))
        first = languages_at + len(languages)
        numbers += directory([(at + 1, subdirectory | first + 24 * at) for at in range(len(resources))])
        for content in resources:
            languages += directory([(0, entries_at + len(entries))])
            entries += struct.pack("<4I", address + bytes_at + len(data), len(content), 1252, 0)
            data += _padded(content)
    return directory(root) + numbers + languages + entries + data


def _version(strings):
    def node(key, value=b"", children=(), is_text=True):
        body = _padded(bytes(6) + f"{key}\0".encode("utf-16-le")) + _padded(value) + b"".join(children)
        return struct.pack("<3H", len(body), len(value) // (1 + is_text), is_text) + body[6:]

    texts = [node(key, f"{text}\0".encode("utf-16-le")) for key, text in strings.items()]
    fixed = struct.pack("<13I", 0xFEEF04BD, 0x10000, 0, 0, 0, 0, 0x3F, 0, 0x40004, 1, 0, 0, 0)
    language = node("Translation", struct.pack("<2H", 0x409, 1200), is_text=False)
    children = (
        node("StringFileInfo", b"", [node("040904B0", b"", texts)]),
        node("VarFileInfo", b"", [language]),
    )
    return node("VS_VERSION_INFO", fixed, children, is_text=False)
