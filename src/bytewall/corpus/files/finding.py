"""Notes where archives and further programs start, as a file's chunks pass on their way to be scored."""

from collections.abc import Callable, Iterable, Iterator

from bytewall.corpus.files import signatures
from bytewall.corpus.files.layout import Layout, data_resources
from bytewall.errors import BytewallError

_LOOKAHEAD = 2**20
_LONGEST_PADDING = 4096
_ZIP_END_REACH = _LONGEST_PADDING + 22  # with the record itself
_MOST_FINDS = 2**17

Search = Callable[[bytes, int, int], Iterator[tuple[int, str]]]


class Finder:
    """Searches all of any data. In a program it searches the overlay, and looks only at a few other places.

    Those are the start of each section and data resource, and the end of the last section.
    """

    def __init__(self, search: Search = signatures.search) -> None:
        self._search = search
        self.finds: dict[int, str] = {}  # the kind, by offset
        self.stops: list[int] = []  # of sections and resources that hold a find
        self.overlay = 0
        self.failure: str | None = None
        self._layout: Layout | None = None
        self._places: list[tuple[int, int]] = []  # offset and size
        self._resources = -1
        self._held, self._held_at = b"", 0

    @property
    def in_program(self) -> bool:
        return self._layout is not None

    @property
    def has_news(self) -> bool:
        return bool(self.finds or self.failure)

    def expect_program(self, layout: Layout | None) -> None:
        """Call before each chunk of a PE file. The layout is None until its headers have passed."""
        if layout is None:
            self.overlay = 2**63
        elif self._layout is None:
            # What the last section claims beyond its padding is never loaded, just like an overlay.
            overclaims = layout.end - layout.least_size > _LONGEST_PADDING
            self._layout, self.overlay = layout, layout.least_size if overclaims else layout.end
            self._places = [(offset, size) for _, _, size, offset in layout.sections if offset and size]
            self._resources = layout.offset_of(layout.resource_address) or -1

    def feed(self, chunk: bytes) -> None:
        """Each chunk is examined when the next one comes. An empty one ends the data."""
        if self._held and not self.failure:
            try:
                self._examine(self._held_at, self._held_at + len(self._held), chunk)
            except BytewallError as error:
                self.failure = str(error)
        self._held, self._held_at = chunk, self._held_at + len(self._held)

    def _examine(self, first: int, stop: int, following: bytes) -> None:
        data = self._held
        has_resources = first <= self._resources < stop
        if following:
            near = self.overlay - _ZIP_END_REACH < stop or any(first <= at < stop for at, _ in self._places)
            if not (near or has_resources):
                return
            data += following[:_LOOKAHEAD]
        if self._layout:
            if has_resources:
                for address, size in data_resources(data, self._resources - first):
                    self._places.append((self._layout.offset_of(address) or -1, size))
            self._examine_image(data, first, stop)
        if self.overlay < stop:
            start = max(self.overlay - first, 0)
            self.finds.update((first + at, kind) for at, kind in self._search(data, start, stop - first))
        if len(self.finds) > _MOST_FINDS:
            raise BytewallError(f"holds over {_MOST_FINDS:,} embedded files; the rest is skipped")

    def _examine_image(self, data: bytes, first: int, stop: int) -> None:
        for at, size in self._places:
            if first <= at < stop and (kind := signatures.kind_at(data, at - first)):
                self.finds[at] = kind
                self.stops.append(at + size)
        end = min(self.overlay, stop)
        start = max(self.overlay - _ZIP_END_REACH, first)
        for at in signatures.occurrences(data, signatures.ZIP_END_MAGIC, start - first, max(end - start, 0)):
            if kind := signatures.kind_at(data, at):
                self.finds[first + at] = kind


def search_all(chunks: Iterable[bytes], search: Search = signatures.search) -> Finder:
    finder = Finder(search)
    for chunk in chunks:
        finder.feed(chunk)
    finder.feed(b"")
    return finder
