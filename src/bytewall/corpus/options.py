"""How samples and labels are found and read."""

from dataclasses import dataclass

from bytewall.storage import StrPath

MEBIBYTE = 2**20


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The defaults read the usual layouts. A column left as None is recognised by its name."""

    samples: StrPath | None = None  # the folder or archive that a label file's rows refer to
    path_column: str | None = None
    hash_column: str | None = None
    label_column: str | None = None
    date_column: str | None = None
    split_column: str | None = None
    benign_labels: tuple[str, ...] = ()  # further spellings, for labels and for class folders
    malicious_labels: tuple[str, ...] = ()  # "*" stands for every label that is not benign
    date_format: str | None = None  # as for strptime
    ignore_dates: bool = False
    encoding: str | None = None  # of label files; None: UTF-8, or what a byte-order mark says
    password: str = "infected"  # of zip and 7z archives, and PDF files
    max_file_mb: int = 2048  # one sample, once decoded
    max_expansion: int = 1000  # an archive may unpack to this many times its size, or to max_file_mb
    max_nesting: int = 16  # layers of archive and compression; a .tar.gz has two
    max_scan_seconds: float = 30  # for a scan to unpack one file, or each 100 MB of a larger one
    max_scan_mb: int | None = None  # that a scan unpacks from as much; the server's default is 512
    max_memory_mb: int = 2048  # for samples that their archive cannot give back one at a time

    @property
    def max_file_bytes(self) -> int:
        return self.max_file_mb * MEBIBYTE
