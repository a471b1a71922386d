"""OLE files: MSI installers, Outlook's msg, older Office documents, and objects embedded in documents."""

import re

from bytewall.corpus.files import pe
from bytewall.corpus.files.containers import isolated
from bytewall.corpus.files.containers.opening import Opening, Parts, held
from bytewall.corpus.files.failures import LockedError
from bytewall.corpus.files.locations import Memory
from bytewall.corpus.files.regions import Member, Note
from bytewall.corpus.files.signatures import packing_of

# A file that Windows' Packager has embedded: a size, flags, its label and path, and a type. Then come its
# temporary path and its content, each after its length.
_PACKAGE = re.compile(rb".{6}([^\0]{0,999})\0[^\0]{0,999}\0.{4}(.{4})", re.DOTALL)


def parts(opening: Opening) -> Parts:
    """Most streams are a document's own data and not files, so those are only searched."""
    for part in isolated.parts(opening):
        if not (isinstance(part, Member) and isinstance(part.location, Memory)):
            yield part
            continue
        content = part.location.content
        if part.name.lower().endswith("encryptedpackage"):
            raise LockedError("OLE2")
        if part.name.lower().endswith("ole10native") and (package := packaged_file(content)):
            yield package
        elif packing_of(content) or pe.header_start(content) is not None:
            yield part
        else:
            yield Note(0, part.location, part.size, part.name)


def packaged_file(stream: bytes) -> Member | None:
    """None unless the file is most of the stream, since Windows might read an odd one in another way."""
    if not (header := _PACKAGE.match(stream)):
        return None
    start = header.end() + int.from_bytes(header[2], "little") + 4
    size = int.from_bytes(stream[start - 4 : start], "little")
    if not (start + size <= len(stream) < size + 2048):
        return None
    return held(header[1].decode("latin-1"), stream[start : start + size])
