"""Where a file ends that no archive lists."""

import bisect

from bytewall.corpus.files.allowance import Allowance
from bytewall.corpus.files.finding import Finder
from bytewall.corpus.files.layout import HeaderWatch
from bytewall.corpus.files.locations import Decompressed, read_chunks
from bytewall.corpus.files.regions import Region
from bytewall.corpus.files.streams import DECODING_ERRORS
from bytewall.corpus.options import MEBIBYTE

_HEADER_STEP = 2**15


def program_end(region: Region, at: int, cuts: list[int], allowance: Allowance) -> tuple[int, bool]:
    """The first of the sorted `cuts` after the sections of the program at `at`, and whether it is whole."""
    header = HeaderWatch()
    for chunk in read_chunks(region.slice(at, region.size), _HEADER_STEP):
        allowance.spend(_HEADER_STEP)
        header.feed(chunk)
        if header.layout or not header.may_be_pe:
            break
    if not header.layout or at + header.layout.least_size > region.size:
        return region.size, False
    stop = cuts[bisect.bisect_left(cuts, at + header.layout.least_size)]
    return min(stop, region.size), header.layout.has_optional_header


def stream_end(region: Region, at: int, codec: str, allowance: Allowance) -> tuple[int | None, bool]:
    """None if the stream at `at` is damaged, or is none. Also whether it holds a program or an archive."""
    finder, stop = Finder(), None
    with Decompressed(region.slice(at, region.size), codec).open() as decoder:
        try:
            for chunk in decoder.salvage(MEBIBYTE):
                allowance.spend(len(chunk))
                if not finder.has_news:
                    finder.feed(chunk)
            stop = at + decoder.consumed
        except DECODING_ERRORS:
            allowance.spend(decoder.consumed)
    finder.feed(b"")
    return stop, finder.has_news or bool(stop and decoder.ending.notes)
