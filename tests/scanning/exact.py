"""A detector that knows some files to the byte, so that a test also proves where a file was cut out."""

from concurrent.futures import ThreadPoolExecutor

from bytewall import BytewallError, Detector
from bytewall.threads import map_ahead


class Exact:
    architecture, certifies, max_bytes = "exact", False, None

    def __init__(self, known, suspects=None):
        self.known, self.suspects = known, suspects

    def place(self, device):
        return self

    def read(self, readings, **options):
        with ThreadPoolExecutor(2) as threads:
            yield from map_ahead(threads, self._score, readings, 4)

    def _score(self, reading):
        try:
            content = b"".join(reading.chunks)
            reading.length, reading.score = len(content), 1.0 if content in self.known else -1.0
            if self.suspects is not None:
                reading.suspicious = content in self.suspects
                reading.trait_score = 0.75 if reading.suspicious else 0.25
        except BytewallError as error:
            reading.error = error
        return reading


def detector_of(*contents, suspects=None):
    return Detector(Exact(contents, suspects))
