"""Which column of a label file plays which role, and which public collection it comes from."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from bytewall.corpus.options import ReadOptions
from bytewall.errors import BytewallError

HASH_ROLES = ("hash", "sha256", "sha1", "md5")
HASH = re.compile(r"(?<![0-9a-f])(?:[0-9a-f]{64}|[0-9a-f]{40}|[0-9a-f]{32})(?![0-9a-f])", re.IGNORECASE)

# The usual names for each role, best first, in lower case and without punctuation.
_USUAL_NAMES = {
    "path": "path filepath fullpath file filename sample name",
    "sha256": "sha256 sha256hash",
    "sha1": "sha1 sha1hash",
    "md5": "md5 md5hash",
    "hash": "hash sha filehash id",
    "label": "label ismalware ismalicious malicious malware target verdict malice class labels y",
    "family": "family reportedfamily avclass signature familyname malwarefamily",
    "date": "date timestamp firstseen firstseenutc appeared rlfst firstsubmissiondate",
    "split": "split subset set partition",
}

Scheme = Literal["labels", "fractions", "all-malicious", "blank-is-benign"]


@dataclass(frozen=True, eq=False)
class Columns:
    names: dict[str, str]  # role -> column name
    scheme: Scheme  # how a row says that its file is malicious


def is_known_column(name: str, options: ReadOptions) -> bool:
    key = _plain(name)
    usual = any(key in names.split() for names in _USUAL_NAMES.values())
    return usual or key in map(_plain, _chosen(options).values())


def find_columns(header: Sequence[str], options: ReadOptions) -> Columns:
    by_key = {_plain(name): name for name in header}
    listing = ", ".join(filter(None, header))[:300] or "none"
    names = {}
    for role, usual in _USUAL_NAMES.items():
        if key := next((key for key in usual.split() if key in by_key), None):
            names[role] = by_key[key]
    chosen = _chosen(options)
    for role, name in chosen.items():
        if _plain(name) not in by_key:
            raise BytewallError(f"has no column {name!r} (--{role}-column); its columns are: {listing}")
        names[role] = by_key[_plain(name)]
    scheme = "labels" if "label" in chosen else _scheme(set(by_key), names)
    for role in _overridden_roles(names, chosen, scheme, options):
        names.pop(role, None)

    if not names.keys() & {"path", *HASH_ROLES}:
        raise BytewallError(
            f"no column of paths or hashes among: {listing}; name it with --path-column or --hash-column"
        )
    if not names.keys() & {"label", "family"}:
        raise BytewallError(f"no column of labels among: {listing}; name it with --label-column")
    for name in names.values():
        if list(map(_plain, header)).count(_plain(name)) > 1:
            raise BytewallError(f"has more than one column named {name!r}")
    return Columns(names, scheme)


def _scheme(keys: set[str], names: dict[str, str]) -> Scheme:
    if keys >= {"md5", "reportedfamily"}:
        return "all-malicious"  # MOTIF
    if "label" not in names and keys >= {"sha256hash", "signature"}:
        return "all-malicious"  # MalwareBazaar
    if "label" not in names and keys >= {"sha", "timestamp", "family"}:
        return "blank-is-benign"  # BODMAS
    return "fractions" if _plain(names.get("label", "")) == "malice" else "labels"  # DikeDataset


def _overridden_roles(
    names: dict[str, str], chosen: dict[str, str], scheme: Scheme, options: ReadOptions
) -> list[str]:
    roles = ["date"] if options.ignore_dates else []
    if "label" in chosen:
        roles.append("family")
    if scheme == "all-malicious":
        roles.append("label")  # MOTIF's is a family's number
    # Beside a hash, a bare name is what the file was called in the wild, not where it lies now.
    has_hash = any(_plain(names.get(role, "id")) != "id" for role in HASH_ROLES)
    is_bare_name = _plain(names.get("path", "")) in ("filename", "name", "sample")
    if "path" not in chosen and ("hash" in chosen or (has_hash and is_bare_name)):
        roles.append("path")
    return roles


def _chosen(options: ReadOptions) -> dict[str, str]:
    roles = ("path", "hash", "label", "date", "split")
    return {role: name for role in roles if (name := getattr(options, f"{role}_column"))}


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
