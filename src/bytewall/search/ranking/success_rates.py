"""Success rates that the user measured with other tools, such as the original IPR and Disp."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from unicodedata import normalize

from bytewall.corpus.labels.layouts import sheets_with_header
from bytewall.corpus.labels.tables import blaming, is_table, open_tables, require_text, text_of
from bytewall.corpus.labels.vocabulary import plain
from bytewall.errors import BytewallError
from bytewall.search.ranking.outcomes import outcomes_of
from bytewall.search.ranking.predictor import FEWEST_MODELS
from bytewall.search.results import Candidate
from bytewall.storage import StrPath

_COLUMNS = ("model", "attack", "success")
_RATE = re.compile(r"(\d*[.,]?\d+(?:e-?\d+)?)\s*(%?)", re.IGNORECASE)


def read_success_rates(
    table: StrPath, candidates: Iterable[Candidate], encoding: str | None
) -> dict[Candidate, dict[str, float]]:
    """The outcomes of each model that the table has rows for."""
    by_name = {each.name: each for each in candidates}
    rates: dict[Candidate, dict[str, float]] = defaultdict(dict)
    for line, model, attack, success in _rows(os.fspath(table), encoding):
        name = re.split(r"[/\\]", model)[-1].removesuffix(".safetensors")
        if name not in by_name:
            raise BytewallError(f"{table}: line {line}: there is no model {name!r} among those to rank")
        if not attack or attack in rates[by_name[name]]:
            raise BytewallError(
                f"{table}: line {line}: the attack is blank, or {name} already has a row for it"
            )
        rates[by_name[name]][attack] = _fraction(success, f"{table}: line {line}")

    if len(rates) < FEWEST_MODELS:
        raise BytewallError(
            f"{table}: has {len(rates)} models, and a predictor needs {FEWEST_MODELS} or more"
        )
    attacks = set().union(*rates.values())
    for candidate, own in rates.items():
        if missing := attacks - own.keys():
            raise BytewallError(f"{table}: {candidate.name} has no row for {min(missing)}, as others do")
    return {
        candidate: outcomes_of(rates[candidate]) for candidate in sorted(rates, key=lambda each: each.name)
    }


def _rows(path: str, encoding: str | None) -> Iterator[tuple[int, str, str, str]]:
    with blaming(path):
        if not is_table(path):
            raise BytewallError("no such table (CSV, TSV, a workbook, JSON Lines, Parquet or SQLite)")
        sheets = sheets_with_header(open_tables(path, encoding), _is_header)
        if not sheets:
            raise BytewallError(
                "a table of success rates has the columns model, attack and success, once each"
            )
        for sheet in sheets:
            places = [list(map(plain, sheet.header)).index(name) for name in _COLUMNS]
            for line, cells in sheet.lines():
                model, attack, success = (text_of(cells[place]) for place in places)
                require_text(model + attack)
                yield line, model, normalize("NFC", attack.lower()), success


def _is_header(cells: list[str]) -> bool:
    return all(list(map(plain, cells)).count(name) == 1 for name in _COLUMNS)


def _fraction(cell: str, place: str) -> float:
    match = _RATE.fullmatch(cell)
    if not match or (value := float(match[1].replace(",", ".")) / (100 if match[2] else 1)) > 1:
        raise BytewallError(f"{place}: a success rate is written as 0.25 or 25%, not {cell!r}")
    return value
