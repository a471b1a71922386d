"""Listing a model's rules, dropping some, and the changelog between two models."""

import json
from dataclasses import replace

import pytest
import yara_x
from hypothesis import given
from hypothesis import strategies as st

import bytewall
from bytewall.rules.rule import Rule
from bytewall.rules.ruleset import RuleSet
from tests.detectors import released
from tests.detectors.test_released_models import EXPECTED, STORED
from tests.imitations import make_pe, write_corpus
from tests.rules.families import variant, write_families

ZBOT = Rule((b"a long zbot string", b"\x01\x02\x03\xff" * 2), 1, "core", "zbot", "aa", 1_767_312_000, 7)
EMOTET = Rule((b"emotet one", b"emotet two", b"emotet three"), 2, "text", "Emotet", "bb", None, 3)
QBOT = Rule((b"qbot only",), 1, "text", "qbot\x1b[2J", "cc", None, 1)


def model(*rules, threshold=1.0):
    return bytewall.Detector(RuleSet.of(rules), threshold)


def test_inspect_lists_every_rule(cli, tmp_path):
    model(ZBOT, QBOT, EMOTET).save(path := tmp_path / "any name")
    printed = json.loads(cli("inspect", path, "--json").stdout)
    assert [each["name"] for each in printed["rules"]] == [EMOTET.name, QBOT.name, ZBOT.name]
    assert printed["rules"][-1] == {
        "name": "core_zbot_aa",
        "family": "zbot",
        "support": 7,
        "first_date": "2026-01-02",
        "needed": 1,
        "strings": ["{ 01 02 03 ff 01 02 03 ff }", '"a long zbot string"'],
    }
    text = cli("inspect", path).stdout
    assert "2 of 3" in text and '"a long zbot string"' in text and "3 rules" in text and "\x1b" not in text


@given(st.binary(min_size=8, max_size=40) | st.text('a"\\ \0', min_size=8, max_size=40).map(str.encode))
def test_a_listed_string_means_the_same_to_yara(string):
    (rule,) = bytewall.inspect(model(replace(ZBOT, strings=(string,)))).rules
    compiled = yara_x.compile(f"rule listed {{ strings: $a = {rule.strings[0]} condition: $a }}")
    assert compiled.scan(string).matching_rules and not compiled.scan(string[:-1]).matching_rules


def test_inspect_describes_a_network_and_tells_models_from_data(cli, tmp_path):
    described = bytewall.inspect(STORED / "malconv.model")
    assert (described.architecture, described.rules, described.files_seen) == ("malconv", None, 60)
    assert "(malconv)" in cli("inspect", STORED / "malconv.model").stdout
    assert "inspect it alone" in cli("inspect", STORED / "rules.model", tmp_path).stderr
    (tmp_path / "cut.safetensors").write_bytes((STORED / "rules.model").read_bytes()[:999])
    assert "damaged" in cli("inspect", tmp_path / "cut.safetensors").stderr


def test_the_changelog_names_what_was_added_removed_and_changed(cli, tmp_path):
    model(ZBOT, EMOTET).save(old := tmp_path / "old")
    edited = replace(EMOTET, strings=(*EMOTET.strings[1:], b"emotet four"), scale=3)
    model(edited, QBOT).save(new := tmp_path / "new")
    changes = json.loads(cli("compare", old, new, "--json").stdout)
    assert [[each["name"] for each in changes[kind]] for kind in ("added", "removed", "changed")] == [
        *([QBOT.name], [ZBOT.name], [EMOTET.name])
    ]
    (changed,) = changes["changed"]
    assert (changed["added_strings"], changed["removed_strings"]) == (['"emotet four"'], ['"emotet one"'])
    assert (changes["new_families"], changes["lost_families"]) == ([QBOT.family], ["zbot"])
    done = cli("compare", old, new, "--out", tmp_path / "report")
    assert done.exit_code == 0 and "gained 1 string; lost 1 string; needs 3 (was 2)" in done.stdout
    assert ZBOT.name in (tmp_path / "report" / "tables" / "rules-removed.csv").read_text()
    with_data = bytewall.compare([old, new], write_corpus(tmp_path / "data", 2))
    assert with_data.rules == bytewall.compare([old, new])


def test_a_threshold_that_silences_a_rule_is_a_change_and_more_support_is_not():
    changes = bytewall.compare([model(ZBOT, QBOT), model(ZBOT, QBOT, threshold=2)])
    assert [(each.name, each.needed) for each in changes.changed] == [(QBOT.name, None), (ZBOT.name, 2)]
    assert changes.lost_families == [QBOT.family]
    assert bytewall.compare([model(ZBOT), model(replace(ZBOT, support=9))]).unchanged == 1


@pytest.mark.parametrize("extra", [["--strict"], [STORED / "rules.model"], [STORED / "malconv.model"]])
def test_a_comparison_that_needs_files_says_so(cli, extra):
    first = [STORED / "rules.model"] * (1 if "malconv" in str(extra[0]) else 2)
    done = cli("compare", *first, *extra)
    assert done.exit_code == 2 and "--data" in done.stderr


def test_a_dropped_rule_is_gone_and_all_else_stays(tmp_path):
    trained = bytewall.train(write_families(tmp_path / "data")).detector
    before = bytewall.inspect(trained).rules
    dropped = [each.name for each in before if each.family == "fam3"]
    bytewall.drop_rules(trained, dropped).save(tmp_path / "model")
    smaller, contents = bytewall.load(tmp_path / "model"), [variant(3, 0), variant(5, 0)]
    assert (smaller.score(contents) >= smaller.threshold).tolist() == [False, True]
    assert (trained.score(contents) >= trained.threshold).all()
    assert bytewall.inspect(smaller).rules == [each for each in before if each.name not in dropped]
    kept, whole = smaller.scorer.records(), trained.scorer.records()
    assert kept.keys() == whole.keys() and all((kept[name] == whole[name]).all() for name in whole)


def test_the_rules_of_a_released_model_keep_their_names_when_one_is_dropped():
    first, *others = EXPECTED["rule names"]
    smaller = bytewall.drop_rules(STORED / "rules.model", first)
    assert {each.name for each in bytewall.inspect(smaller).rules} == set(others)
    assert smaller.score([released.variant(11, 0)]) >= smaller.threshold


def test_every_rule_can_be_dropped_but_no_unknown_one():
    assert bytewall.drop_rules(model(ZBOT), ZBOT.name).score([make_pe(0) + ZBOT.strings[0]]) == 0
    with pytest.raises(bytewall.BytewallError, match="has no rule core_zbot_ab"):
        bytewall.drop_rules(model(ZBOT), ["core_zbot_ab"])
    with pytest.raises(bytewall.BytewallError, match="no rules to drop"):
        bytewall.drop_rules(STORED / "malconv.model", "any")
