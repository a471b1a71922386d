"""The layouts that are recognised. A preset speaks only for rows that state no label of their own."""

from typing import NamedTuple

from bytewall.corpus.labels.vocabulary import BENIGN, MALICIOUS

HASH = r"(?<![0-9a-f])(?:[0-9a-f]{64}|[0-9a-f]{40}|[0-9a-f]{32})(?![0-9a-f])"

_LAST_CELL = r"\t[^\t\n,;|]+$"
_CATEGORIES = "(.*-)?(trojan|worm|backdoor|downloader|dropper|ransomware|rootkit|virus|exploit|pua)(-.*)?"


class Preset(NamedTuple):
    name: str
    columns: str  # a file that has all of these is in this layout
    rule: str = ""  # what is assumed, in words
    malware: str = "(?!)"  # the texts in the family column that make a row malicious
    blank: str | None = None  # the class of a row whose family is left empty
    family: str = ""  # the family column, if it has an unusual name
    numbers_families: bool = False  # in its label column
    engines: str = ""  # the column that counts the scanners that flagged the file; at 0, nothing is assumed
    cuts: tuple[int, int] | None = None  # the times at which validation and test start
    headerless: str = "(?!)"  # how such a file starts, with tabs between cells; `columns` is then its header


_BAZAAR = Preset("MalwareBazaar", "sha256_hash signature", "a signature is malicious", ".+")
_AVCLASS = Preset("AVClass", "hash avclass", "a family, tag or SINGLETON is malicious", ".+")
PRESETS = (
    Preset(
        "SOREL-20M",
        "sha256 is_malware rl_fs_t",
        "it has official splits by time, and no families",
        cuts=(1543542570, 1547279640),
    ),
    # MOTIF has all of EMBER's columns too, and the first layout that fits is taken.
    Preset("MOTIF", "md5 reported_family", "a family is malicious", ".+", numbers_families=True),
    Preset("EMBER 2018", "sha256 label appeared"),
    Preset("EMBER 2024", "sha256 label first_submission_date"),
    _BAZAAR._replace(columns=f"first_seen_utc {_BAZAAR.columns}", rule="all are malicious", blank=MALICIOUS),
    _BAZAAR,
    Preset("BODMAS", "sha timestamp family", "a family is malicious, a blank benign", ".+", BENIGN),
    Preset(
        "BODMAS categories",
        "sha256 category",
        "a category of malware is malicious, and stands for the family",
        f"{_CATEGORIES}|informationstealer|cryptominer",
        family="category",
    ),
    Preset("DikeDataset", "hash malice"),
    Preset("RS-Del", "path metadata_path target class"),
    Preset("maltorch", "timestamp hash path label", headerless=rf"\d[^\t\n]*(\t[^\t\n]+){{2}}{_LAST_CELL}"),
    _AVCLASS._replace(  # ClarAVy writes this layout too
        columns="hash engines avclass", engines="engines", headerless=rf"{HASH}\t(\d+/\d+\t|(?s:.*)\t\S+\|\d)"
    ),
    _AVCLASS._replace(headerless=rf"{HASH}(?=\t)(?s:.*)\t(SINGLETON:|-\t\[\])"),
    Preset("", "hash label", headerless=HASH + _LAST_CELL),
    Preset("", "path label", headerless=rf"[^\t\n]*[./\\][^\t\n]*{_LAST_CELL}|[^\t\n]+\t-?[\d.]+$"),
    Preset("", "label hash", headerless=rf"[^\t\n]+\t{HASH}$"),
    Preset("", "label path", headerless=r"[01]\t[^\t\n]*[./\\][^\t\n]*$"),
)
