"""What a row's label and family cells mean. A label that the user states wins, or stops the run."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from bytewall.corpus.labels.layouts import OLD_PREFIX, Layout
from bytewall.corpus.labels.tables import require_text, text_of
from bytewall.corpus.labels.vocabulary import (
    BENIGN,
    MALICIOUS,
    class_named,
    family_named,
    flag_named,
    is_unknown,
    plain,
)
from bytewall.corpus.options import ReadOptions
from bytewall.errors import BytewallError

_FRACTION = re.compile(r"\d*[.,]?\d+(e-?\d+)?", re.IGNORECASE)
_NO_DETECTION = re.compile(r"0(/\d+)?")
_MALICE_THRESHOLD = 0.4  # the cut that DikeDataset's description suggests
_BIG_2015 = ". If this is BIG 2015: each of its files is a text dump, which byte models cannot use"


class Meaning(NamedTuple):
    label: str | None  # the class; None: unlabelled
    family: str | None
    group: str | None  # what `flip` and `audit` take for the label: benign, or the family
    flag: str = ""  # as written, if that is a number or a yes or no
    is_stated: bool = False  # as opposed to assumed from a name


class Interpreter:
    def __init__(self, layout: Layout, options: ReadOptions, *, families: bool) -> None:
        self._layout, self._options, self._labels = layout, options, layout.places["label"]
        self._header, self._takes_any_name = layout.sheet.header, families or "*" in options.malicious_labels
        self._known: dict[tuple[str, ...], Meaning] = {}
        self.has_families = bool(layout.places["family"]) and not options.label_column
        self._not_flags: set[str] = set()
        self._engines = [
            at for at, name in enumerate(self._header) if name and plain(name) == layout.preset.engines
        ]
        self.states_classes, self.numbers_families = bool(self._labels), False
        if self._labels and (families or layout.preset.numbers_families):
            self._survey(families)

    def meaning(self, cells: Sequence[Any]) -> Meaning:
        texts = (self._layout.text("family", cells), *[text_of(cells[place]) for place in self._labels])
        meaning = self._known.get(texts) or self._known.setdefault(texts, self._interpret(*texts))
        if not meaning.is_stated and any(_NO_DETECTION.fullmatch(text_of(cells[at])) for at in self._engines):
            return Meaning(None, None, None)
        if meaning.family and meaning.family not in self._layout.text("path", cells):
            require_text(meaning.family)
        if meaning.label and not meaning.is_stated and not self._options.label_column:
            self._check_assumption(meaning.label, cells)
        return meaning

    def stated(self, place: int, word: str) -> str | None:
        """The class that `word` names in a label column. One named `legitimate` counts the other way."""
        name = plain(self._header[place])
        if (label := class_named(word, self._options)) or is_unknown(word):
            return label
        if name == "malice":
            if not _FRACTION.fullmatch(word) or (malice := float(word.replace(",", "."))) > 1:
                raise BytewallError(f"malice {word!r} is not a fraction between 0 and 1")
            return MALICIOUS if malice > _MALICE_THRESHOLD else BENIGN
        # Once the user has said what benign looks like, a 0 among the others is a family like any other.
        is_family = self._options.benign_labels and "*" in self._options.malicious_labels
        if (flag := flag_named(word)) is None or is_family or word in self._not_flags:
            return None
        return MALICIOUS if flag != (class_named(name.removeprefix("is")) == BENIGN) else BENIGN

    def _survey(self, families: bool) -> None:
        """Only the whole column shows whether 0 and 1 are classes, or the first two of many families."""
        text, lines = self._layout.text, self._layout.sheet.lines()
        pairs = {(text("label", cells), text("family", cells)) for _, cells in lines}
        words = {word for word, _ in pairs if not is_unknown(word)}
        is_binary = all(self.stated(self._labels[0], word) for word in words)
        has_numbers = any(word.isdigit() and flag_named(word) is None for word in words)
        numbered = [family for word, family in pairs if word.isdigit()]
        if self._layout.preset.numbers_families and self.has_families and all(map(family_named, numbered)):
            one_each = len(numbered) == len(words) == len(set(numbered)) > 1
            self.numbers_families = has_numbers or (one_each and not self._layout.places["path"])
        has_own_names = any(class_named(word, self._options) != class_named(word) for word in words)
        self.states_classes = self.has_families or (is_binary and not has_own_names)
        if self.numbers_families or (families and has_numbers):
            self.states_classes, self._not_flags = False, words
        elif not self.states_classes:
            self._not_flags = set(filter(str.isalpha, words))  # among families, `f` is one too

    def _interpret(self, named: str, word: str = "", *others: str) -> Meaning:
        """`named` is the family's cell, `word` that of the main label column, and `others` the rest."""
        columns = zip(self._labels, [word, *others], strict=False)
        said = {self._header[at]: label for at, each in columns if (label := self.stated(at, each))}
        if len(set(said.values())) > 1:
            claims = " and ".join(f"{name!r} says {label}" for name, label in said.items())
            raise BytewallError(f"column {claims}; choose one with --label-column")
        label, family = next(iter(said.values()), None), family_named(named)
        if not label and (not self._labels or (self.numbers_families and (word.isdigit() or not word))):
            label = self._class_by_family(named)
        elif not is_unknown(word) and not self.stated(self._labels[0], word):
            label, family = label or self._as_family(word, self._labels[0]), family or family_named(word)
        is_stated = bool(said or (not self._labels and class_named(named, self._options)))
        if self.has_families:
            return Meaning(label, family, BENIGN if label == BENIGN else family, "", is_stated)
        is_flag = said and not class_named(word, self._options)
        if is_flag and (is_unknown(word) or self.stated(self._labels[0], word)):
            return Meaning(label, family, label, word, is_stated)
        return Meaning(label, family, word if class_named(word) else family_named(word), "", is_stated)

    def _class_by_family(self, text: str) -> str | None:
        preset = self._layout.preset
        if label := class_named(text, self._options):
            return label
        is_placeholder = flag_named(text) is False or (
            text and is_unknown(text) and text.lower() != "unknown"
        )
        if preset.blank == BENIGN and is_placeholder:
            raise BytewallError(
                f"the family {text!r} may mean a benign file or unnamed malware; "
                f"say which with --benign-labels={text!r} or --malicious-labels={text!r}"
            )
        if is_unknown(text):
            return MALICIOUS if preset.blank and text else preset.blank
        is_malware = re.fullmatch(preset.malware, text, re.DOTALL | re.IGNORECASE)
        return MALICIOUS if is_malware else self._as_family(text, self._layout.places["family"][0])

    def _as_family(self, word: str, place: int) -> str:
        if self._takes_any_name:
            return MALICIOUS
        require_text(word)
        raise BytewallError(
            f"{word!r} in column {self._header[place]!r} is neither benign nor malicious. If these are "
            "families, pass --malicious-labels '*' (and --benign-labels for any that are not malware), "
            "or choose another column with --label-column" + _BIG_2015 * (self._header == ["Id", "Class"])
        )

    def _check_assumption(self, label: str, cells: Sequence[Any]) -> None:
        """Any text passes for a family, so nothing else in the row may speak against it."""
        if not self._layout.preset.name and any(map(text_of, cells[len(self._header) :])):
            raise BytewallError("has more cells than the header; quote a value that holds a delimiter")
        files = self._layout.text("name", cells), self._layout.text("path", cells)
        for name, cell in zip(self._header, cells, strict=False):
            says_otherwise = isinstance(cell, str) and class_named(cell) not in (None, label)
            if says_otherwise and cell not in files and not name.startswith(OLD_PREFIX):
                raise BytewallError(f"column {name!r} says {cell!r}; choose the labels with --label-column")
