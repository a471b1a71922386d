"""Bytewall: raw-byte malware detectors that resist evasion. Each command is one function here."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

# Loaded on first use, so that `--help` and the label tools do not wait for torch.
_HOMES = {
    "BytewallError": "errors",
    "ReadOptions": "corpus.options",
    "inspect": "corpus.inspection",
    "Detector": "detectors.detector",
    "load": "detectors.model_file",
    "scan": "scanning.verdicts",
    "import_checkpoint": "detectors.networks.importing",
    "export": "detectors.exporting",
    "explain": "explain.verdict",
    "evaluate": "evaluation.evaluate",
    "train": "training.train",
    "proxies": "search.proxies",
    "search": "search.search",
    "flip": "labels.flip",
    "audit": "labels.audit",
    "demo": "standin.demo",
    "write_report": "report.writing",
}
__all__ = list(_HOMES)


class _Package(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'bytewall' has no attribute {name!r}")
        return getattr(import_module(f"bytewall.{_HOMES[name]}"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        # `explain` and `search` are also sub-packages, whose import would replace the functions.
        if not (name in _HOMES and isinstance(value, ModuleType)):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return __all__


sys.modules[__name__].__class__ = _Package
