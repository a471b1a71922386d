import json
import shutil
from dataclasses import replace

import pytest

import bytewall
from bytewall.corpus.loading import load_corpus
from bytewall.corpus.sample import Sample
from bytewall.corpus.splits import split
from bytewall.errors import BytewallError
from bytewall.networks.training.loop import Trainer
from bytewall.networks.training.settings import NetworkSettings
from bytewall.search.pools import work
from bytewall.search.stored.predictor_file import load_predictors
from bytewall.training.train import new_detector
from tests.clusters import finished_jobs
from tests.imitations import write_corpus

RANKING = {"grid": None, "scenario": "admissible"}


@pytest.fixture
def copy(small, tmp_path):
    return shutil.copytree(small.out, tmp_path / "copy")


def test_it_ends_with_the_best_attacked_model_and_the_savings(small):
    result = small.result
    attacked = [each for each in result.standings if each.measured]
    figures = [
        (each.measured["worst_case_tpr"], each.measured["mean_robustness"] * each.tpr) for each in attacked
    ]
    assert result.best == attacked[0] and figures[0] == max(figures)
    assert result.models_attacked == len(attacked) == 8 - result.attacks_saved < 8
    assert result.epochs_trained == len(list(small.out.glob("models/*"))) == 8 - result.epochs_saved < 8
    training = bytewall.load(result.model).training
    assert (
        len(result.best.candidate.settings) == 4
        and result.best.candidate.settings.items() <= training.items()
    )
    assert "ipr" in load_predictors(small.out / "predictor.json", result.budgets)
    assert not list(small.out.glob("checkpoints/*"))


def test_epochs_that_share_a_checkpoint_equal_one_straight_run(small):
    model = next(each.candidate for each in small.result.standings if each.candidate.epochs == 2)
    settings = NetworkSettings(
        budget=model.budget, dense_dropout=model.dense_dropout, epochs=2, min_epoch_steps=4
    )
    detector = new_detector("malconv", 0, "cpu")
    list(Trainer(detector, split(load_corpus(small.data).samples, 0), settings).epochs())
    found = bytewall.load(small.out / "models" / f"{model.name}.safetensors")
    assert found.threshold == pytest.approx(detector.threshold, abs=1e-3)


def test_only_the_winner_reads_the_test_files(small, tmp_path, monkeypatch):
    test_files, events = set(split(load_corpus(small.data).samples, 0).test), []
    chunks, load = Sample.chunks, work.model_file.load
    monkeypatch.setattr(
        Sample, "chunks", lambda own, size: events.append(own in test_files) or chunks(own, size)
    )
    monkeypatch.setattr(
        work.model_file, "load", lambda path, **given: events.append(path) or load(path, **given)
    )
    grid = {"budget": 0, "dense_dropout": 0, "input_dropout": 0, "epochs": [1, 2]}
    result = small.run(tmp_path, grid=grid, scenario="exhaustive")
    first = events.index(True)
    assert events[first - 1].stem == result.best.candidate.name and set(events[first:]) == {True}
    assert result.test.tpr.total == 3 and result.models_attacked == 2


def test_the_command_resumes_without_running_a_job(small, copy, cli):
    stamps = [path.stat().st_mtime_ns for path in finished_jobs(copy)]
    printed = json.loads(cli(*small.command(copy), "--json").stdout)
    assert [path.stat().st_mtime_ns for path in finished_jobs(copy)] == stamps
    assert printed["best"]["candidate"]["name"] == small.result.best.candidate.name
    assert (printed["epochs_trained"], printed["models_attacked"]) == (7, small.result.models_attacked)
    assert (copy / "report.html").exists()


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"targets": 2},
        {"epoch_steps": 5},
        {"arch": "certified"},
        {"grid": {}},
        {"budgets": [0.02]},
        {"attacks": "kreuk"},
        {"fpr": 0.1},
        {"scenario": "subset"},
    ],
)
def test_other_settings_are_never_mixed_in(small, change):
    with pytest.raises(BytewallError, match=f"differs in .*{next(iter(change))}"):
        small.run(small.out, **change)


def test_other_data_is_refused_until_overwriting_is_asked_for(small, copy, tmp_path):
    other = {"data": write_corpus(tmp_path / "other", 15, 2048, seed=1)}
    with pytest.raises(BytewallError, match="differs in data"):
        small.run(copy, **other)
    grid = {"budget": 0, "dense_dropout": 0.1, "input_dropout": 0, "epochs": 2}
    result = small.run(copy, **other, grid=grid, overwrite=True)
    assert [path.stem for path in copy.glob("models/*")] == [result.best.candidate.name]
    assert "Too few admissible models" in result.notes[0]


def test_a_strangers_file_is_not_overwritten(small, tmp_path):
    (tmp_path / "best.safetensors").write_text("mine")
    with pytest.raises(BytewallError, match="already exists"):
        small.run(tmp_path)
    assert (tmp_path / "best.safetensors").read_text() == "mine"


def test_a_folder_is_ranked_on_files_that_no_model_has_seen(small, copy, tmp_path, cli):
    (copy / "models" / "broken.safetensors").write_text("no model")
    options = "--targets", 2, "--iterations", 2, "--workers", 1, "--predictor", copy / "predictor.json"
    done = cli("search", small.data, "--models", copy / "models", "--out", tmp_path / "out", *options)
    assert done.exit_code == 0 and "broken.safetensors" in done.stderr and "search chose" in done.stdout
    saved = json.loads((tmp_path / "out" / "search.json").read_text())
    assert (saved["pool_size"], saved["epochs_trained"], saved["models_attacked"]) == (7, 0, 1)
    assert saved["test"]["tpr_detail"]["total"] == 1
    assert len(bytewall.load(tmp_path / "out" / saved["model"]).unseen(load_corpus(small.data).samples)) == 2


def test_supplied_success_rates_fit_the_predictor(small, tmp_path):
    options = RANKING | {"models": small.out / "models", "success_rates": tmp_path / "rates.csv"}
    rows = [
        f"{each.candidate.name},ipr,{0.5 + each.proxies['thresh'] / 40}" for each in small.result.standings
    ]
    options["success_rates"].write_text("\n".join(["model,attack,success", *rows]))
    with pytest.raises(BytewallError, match="do not give worst_case_robustness"):
        small.run(tmp_path / "out", **options, objective="worst-case-robustness")
    result = small.run(tmp_path / "out", **options)
    assert result.predictors[0].proxies == ["thresh"] and result.predictors[0].r > 0.9
    assert result.models_attacked == 1
    assert result.best.proxies["thresh"] == min(each.proxies["thresh"] for each in result.standings)


def test_a_lower_min_tpr_reuses_the_work_after_too_few_admissible_models(small, tmp_path):
    blind = replace(bytewall.load(small.result.model), threshold=1e9)
    work.model_file.save(blind, tmp_path / "models" / "blind.safetensors")
    options = RANKING | {"models": tmp_path / "models", "objective": "mean_robustness"}
    with pytest.raises(BytewallError, match="too few admissible models: none of 1"):
        small.run(tmp_path / "out", **options)
    assert small.run(tmp_path / "out", **options, min_tpr=0).best.tpr == 0


def test_no_model_gains_by_its_threshold(small, tmp_path):
    detector, data = bytewall.load(small.result.model), write_corpus(tmp_path / "new", 20, 2048, seed=2)
    lowest = detector.score(path.read_bytes() for path in data.glob("malicious/*")).min()
    for name, threshold in ("fair", float(lowest) - 0.001), ("jumpy", -1e9), ("blind", 1e9):
        work.model_file.save(replace(detector, threshold=threshold), tmp_path / f"{name}.safetensors")
    options = RANKING | {"models": tmp_path, "data": data}
    with pytest.raises(BytewallError, match="holds the models to rank"):
        small.run(tmp_path, **options)
    result = small.run(tmp_path / "out", **options)
    assert [each.fpr for each in result.standings] == [0, 0, 0] and result.notes[0].endswith(": jumpy.")
    assert result.standings[-1].candidate.name == "blind"
    assert bytewall.load(result.model).threshold == result.best.proxies["thresh"] > -1e3

    result = small.run(tmp_path / "alike", **options, fpr=0.3)
    assert len({(each.proxies["thresh"], each.fpr.count) for each in result.standings}) == 1
    assert result.best.fpr.count == 2 and bytewall.load(result.model).training["calibrated_fpr"] == 3 / 11


def test_a_worker_that_cannot_see_the_folder_says_so(tmp_path):
    shared = work.SharedInputs(split([], 0), {}, "cpu", tmp_path / "on another machine")
    with pytest.raises(BytewallError, match="shared storage"):
        work.inspect(shared, ())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scenario": "quick"}, "unknown scenario"),
        ({"objective": "speed"}, "unknown objective"),
        ({"arch": "resnet"}, "unknown architecture"),
        ({"arch": "absent.py:Own"}, "no such file"),
        ({"arch": "own.py"}, "name the module's class"),
        ({"arch": 3}, "a name, a module, or a class"),
        ({"arch": []}, "at least one architecture"),
        ({"objective": "certified"}, "no model of this pool gives proofs"),
        ({"attacks": "none"}, "measured by attacks"),
        ({"fpr": 1}, "between 0 and 1"),
        ({"min_tpr": 80}, "fraction from 0 to 1"),
        ({"targets": 0}, "at least 1"),
        ({"grid": "absent.toml"}, "cannot be read"),
        ({"models": "."}, "give only one"),
        ({"models": ".", "grid": None}, "needs a grid"),
        (RANKING | {"models": "absent"}, "no such folder"),
        ({"success_rates": "rates.csv"}, "needs --models"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_written(small, tmp_path, change, message):
    with pytest.raises(BytewallError, match=message):
        small.run(tmp_path / "out", **change)
    assert not (tmp_path / "out").exists()
