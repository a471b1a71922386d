"""Bytewall: raw-byte malware detectors that resist evasion. Each command is one function here."""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bytewall.attacks.attack import Attack as Attack
    from bytewall.attacks.splices import Splice as Splice
    from bytewall.attacks.target import Target as Target
    from bytewall.corpus.options import ReadOptions as ReadOptions
    from bytewall.detectors.detector import Detector as Detector
    from bytewall.detectors.exporting import export as export
    from bytewall.detectors.model_file import load as load
    from bytewall.errors import BytewallError as BytewallError
    from bytewall.evaluation.evaluate import evaluate as evaluate
    from bytewall.explain.verdict import explain as explain
    from bytewall.labels.audit import audit as audit
    from bytewall.labels.flip import flip as flip
    from bytewall.networks.importing import import_checkpoint as import_checkpoint
    from bytewall.report.scores import write_scores as write_scores
    from bytewall.report.writing import write_report as write_report
    from bytewall.review.comparison import compare as compare
    from bytewall.review.inspection import inspect as inspect
    from bytewall.review.rule_list import drop_rules as drop_rules
    from bytewall.rules.goodware.building import goodware as goodware
    from bytewall.scanning.scanner import Scanner as Scanner
    from bytewall.scanning.scanner import scan as scan
    from bytewall.scanning.server import serve as serve
    from bytewall.search.proxies import proxies as proxies
    from bytewall.search.search import search as search
    from bytewall.standin.demo import demo as demo
    from bytewall.training.calibrating import calibrate as calibrate
    from bytewall.training.train import train as train

# Loaded on first use, so that `--help` and the label tools do not wait for torch.
_HOMES = {
    "BytewallError": "errors",
    "ReadOptions": "corpus.options",
    "inspect": "review.inspection",
    "Detector": "detectors.detector",
    "load": "detectors.model_file",
    "scan": "scanning.scanner",
    "Scanner": "scanning.scanner",
    "serve": "scanning.server",
    "import_checkpoint": "networks.importing",
    "export": "detectors.exporting",
    "explain": "explain.verdict",
    "evaluate": "evaluation.evaluate",
    "calibrate": "training.calibrating",
    "compare": "review.comparison",
    "drop_rules": "review.rule_list",
    "write_scores": "report.scores",
    "Attack": "attacks.attack",
    "Splice": "attacks.splices",
    "Target": "attacks.target",
    "train": "training.train",
    "goodware": "rules.goodware.building",
    "proxies": "search.proxies",
    "search": "search.search",
    "flip": "labels.flip",
    "audit": "labels.audit",
    "demo": "standin.demo",
    "write_report": "report.writing",
}
if not TYPE_CHECKING:  # a type checker cannot compute it, and would take it for empty
    __all__ = list(_HOMES)


class _Package(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'bytewall' has no attribute {name!r}")
        found = getattr(import_module(f"bytewall.{_HOMES[name]}"), name)
        # `explain` and `search` hide sub-packages, whose modules `import a.b.c as d` looks for on them.
        if hidden := sys.modules.get(f"bytewall.{name}"):
            vars(found).update(
                {key: each for key, each in vars(hidden).items() if isinstance(each, ModuleType)}
            )
        return found

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing such a sub-package would replace the function.
        if not (name in _HOMES and isinstance(value, ModuleType)):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return list(_HOMES)


sys.modules[__name__].__class__ = _Package
