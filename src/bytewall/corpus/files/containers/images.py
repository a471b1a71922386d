"""Images of CDs and DVDs. One image may hold two file systems, and Windows shows only the UDF one."""

import hashlib

from bytewall.corpus.files.containers import seven_zip
from bytewall.corpus.files.containers.opening import Opening, Parts
from bytewall.corpus.files.locations import Memory
from bytewall.corpus.files.recognisers import VOLUME_DESCRIPTORS_AT
from bytewall.corpus.files.regions import Member

_SECTOR, _MOST_DESCRIPTORS = 2048, 64
_FILE_SYSTEMS = {"udf": {b"NSR02", b"NSR03"}, "iso": {b"CD001"}}


def parts(opening: Opening) -> Parts:
    """The files of both, but not twice."""
    descriptors = opening.region.read(opening.at + VOLUME_DESCRIPTORS_AT, _SECTOR * _MOST_DESCRIPTORS)
    names = {descriptors[at + 1 : at + 6] for at in range(0, len(descriptors), _SECTOR)}
    forms = [form for form, marks in _FILE_SYSTEMS.items() if marks & names] or ["udf"]
    earlier: set[bytes] = set()
    whole, stops = opening.stop, []
    for form in forms:
        opening.stop, digests = whole, set()
        for part in seven_zip.parts(opening, form):
            if len(forms) > 1 and isinstance(part, Member) and isinstance(part.location, Memory):
                digests.add(digest := hashlib.sha256(part.location.content).digest())
                if digest in earlier:
                    continue
            yield part
        earlier = digests
        stops.append(opening.stop)
    opening.stop = max(stops)
