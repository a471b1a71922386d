"""A rule holds only its own family's evidence, and the threshold is set as if benign groups were new."""

import csv
import random
import struct
from functools import partial

import numpy as np
import pytest

import bytewall
from bytewall.rules.judging.doubts import Doubts
from bytewall.rules.learning.recipes import MOST_STRINGS
from bytewall.rules.learning.startup import startup_code
from tests.corpus.packing import write
from tests.imitations import HEADER_START, make_pe
from tests.rules.families import variant, words, write_families

LIBRARY = b"".join(words(random.Random("library"), 6)) + random.Random(0).randbytes(500)
LARGE_LIBRARY = b"".join(words(random.Random("large library"), 40)) + random.Random(1).randbytes(4000)


def flagged(result, *contents):
    return (result.detector.score(contents) >= result.threshold).tolist()


def renamed(labels, name_of):
    rows = list(csv.reader(labels.read_text().splitlines()))
    labels.write_text(
        "\n".join(",".join([*row[:3], name_of(row) if at else row[3]]) for at, row in enumerate(rows))
    )
    return labels


def test_a_library_that_nine_families_link_is_no_evidence(tmp_path):
    labels = write_families(
        tmp_path, range(18), content=lambda f, n: variant(f, n, extra=LARGE_LIBRARY * (f % 2))
    )
    result = bytewall.train(labels)
    assert result.tpr == 1 and result.detector.score([variant(40, 0, extra=LARGE_LIBRARY)]) == 0


@pytest.mark.parametrize("name_of", [lambda row: "", lambda row: row[0]], ids=["none", "each its own"])
def test_without_useful_names_variants_are_found_and_a_library_is_still_left_out(tmp_path, name_of):
    labels = write_families(tmp_path, content=lambda f, n: variant(f, n, extra=LIBRARY * (f in (1, 3))))
    result = bytewall.train(renamed(labels, name_of))
    assert (result.tpr, len(result.families)) == (1, 6)
    assert result.detector.score([variant(40, 0, extra=LIBRARY)]) == 0


def test_two_names_for_one_family_do_not_veto_each_other(tmp_path):
    def steady(family, number):
        return make_pe(
            number, size=9000, code=variant(family, 0)[512:-512] + random.Random(number).randbytes(300)
        )

    labels = renamed(
        write_families(tmp_path, content=steady), lambda row: row[3] + "-alias" * (row[0][-1] in "45")
    )
    assert bytewall.train(labels).tpr == 1


def test_a_benign_group_scores_as_it_would_had_it_been_left_out(tmp_path):
    def content(family, number):
        return variant(family, number, extra=LARGE_LIBRARY * (family in (0, 1)))

    result = bytewall.train(write_families(tmp_path / "all", content=content))
    without = bytewall.train(write_families(tmp_path / "rest", range(1, 12), content=content)).detector
    (as_new,) = without.score([content(0, 0)])
    assert as_new > 1.5 and result.detector.score([content(0, 0)]) == 0
    assert result.detector.benign_scores.max() == pytest.approx(as_new, rel=0.1)
    # Five of the 30 benign files are in that group. They cost no family its rules.
    assert (result.calibrated_fpr, result.threshold, result.tpr) == (6 / 31, 1, 1)


def test_the_highest_default_threshold_costs_no_rule(tmp_path, monkeypatch):
    monkeypatch.setattr("bytewall.rules.learning.threshold.HANDFUL", 0)  # as with thousands of benign files

    def content(family, number):
        if family == 3:
            return with_startup(family, number, startup=random.Random(3).randbytes(8000))
        return variant(family, number, extra=LARGE_LIBRARY * (family in (0, 1)))

    result = bytewall.train(write_families(tmp_path, content=content))
    assert result.threshold == 1.5 and result.detector.scorer.can_reach(1.5).all()
    assert flagged(result, content(3, 9)) == [True]


def test_code_is_evidence_only_if_benign_files_have_the_toolchain(tmp_path):
    """Each version of a runtime has the same text, but code of its own."""
    text, new_version = (
        b"".join(words(random.Random("runtime's text"), 200)),
        random.Random(4).randbytes(9000),
    )
    bytewall.goodware(write(tmp_path / "clean", make_pe(0) + b"\0" + text), tmp_path / "set")
    for users, has_code_rules in ((1,), False), ((0, 1), True):

        def content(family, number, users=users):
            return variant(family, number, extra=text * (family in users) + new_version * (family == 1))

        result = bytewall.train(write_families(tmp_path / "data", content=content), goodware=tmp_path / "set")
        kinds = {rule.kind for rule in result.detector.scorer if rule.family == "fam1"}
        record = next(each for each in result.families if each.family == "fam1")
        assert ("code" in kinds, record.like_benign_files, result.tpr) == (has_code_rules, has_code_rules, 1)
        assert flagged(result, variant(40, 0, extra=text + new_version)) == [has_code_rules]


def test_a_large_program_that_is_nearly_all_runtime_gets_rules_from_its_own_part(tmp_path):
    runtime = random.Random("runtime").randbytes(3_000_000)
    bytewall.goodware(write(tmp_path / "clean", variant(20, 0, extra=runtime)), tmp_path / "set")
    for number in range(3):
        write(tmp_path / "family" / str(number), variant(1, number, extra=runtime))
    result = bytewall.train(tmp_path / "family", family="big", goodware=tmp_path / "set")
    assert flagged(result, variant(1, 9, extra=runtime), variant(22, 0, extra=runtime)) == [True, False]
    assert result.families[0].explained > 0.5 and result.calibrated_fpr is None


def with_startup(family, number, *, startup):
    """The entry point lies in the middle of the `startup` bytes, which all of a toolchain's programs have."""
    content = bytearray(make_pe(number, size=20_000, code=startup + variant(family, 0)[512:-512]))
    struct.pack_into("<I", content, HEADER_START + 40, 0x1000 + len(startup) // 2)
    return bytes(content)


@pytest.mark.parametrize("shown_by", ["nothing", "benign files", "another family"])
def test_a_family_of_an_unknown_toolchain_needs_nearly_a_whole_match(tmp_path, shown_by):
    program = partial(with_startup, startup=LARGE_LIBRARY + random.Random(2).randbytes(4000))
    users = {"nothing": [1], "benign files": [0, 1], "another family": [1, 3]}[shown_by]
    result = bytewall.train(
        write_families(tmp_path, content=lambda f, n: (program if f in users else variant)(f, n))
    )
    assert [each.family for each in result.families if each.unknown_toolchain] == ["fam1"] * (len(users) == 1)
    assert flagged(result, program(1, 9), program(40, 0)) == [True, False]


def test_start_up_code_lies_around_the_entry_point_and_dot_net_has_none():
    content = bytearray(with_startup(1, 0, startup=bytes(8000)))
    assert startup_code(bytes(content)) == range(512 + 4000 - 2048, 512 + 4000 + 2048)
    content[HEADER_START + 24 + 96 + 8 * 14] = 8
    assert [startup_code(bytes(each)) for each in (content, make_pe(0), content[:170], b"")] == [range(0)] * 4


def test_a_rule_has_whole_strings_that_do_not_overlap_and_a_name_that_lasts(tmp_path):
    rules = bytewall.train(write_families(tmp_path / "first")).detector.scorer
    more = bytewall.train(write_families(tmp_path / "more", range(20))).detector.scorer
    assert {rule.name: rule.strings for rule in rules}.items() < {
        rule.name: rule.strings for rule in more
    }.items()
    assert len({rule.name for rule in more}) == len(more)
    assert all(len(rule.strings) <= MOST_STRINGS and min(map(len, rule.strings)) >= 11 for rule in rules)
    own = [word[:-1] for word in words(random.Random("family 1"), 21) if len(word) > 11]
    core = next(rule for rule in rules if (rule.kind, rule.family) == ("core", "fam1"))
    assert len(set(own) & set(core.strings)) >= 5
    fewer = rules.without([core.name, "no such rule"])
    assert list(fewer) == [rule for rule in rules if rule != core] and fewer.background is rules.background


def test_a_seed_whose_label_may_be_wrong_needs_more_matches(tmp_path, monkeypatch):
    labels = write_families(tmp_path)
    sure = {rule.name: rule for rule in bytewall.train(labels).detector.scorer}
    monkeypatch.setattr(
        Doubts, "of", lambda files, *_: Doubts(np.full(len(files), 0.1), np.zeros(len(files), bool))
    )
    for rule in bytewall.train(labels).detector.scorer:
        assert rule.scale == pytest.approx(min(2 * sure[rule.name].scale, len(rule.strings)), abs=0.02)
