"""How a result names its model and its data. It may be passed on, so it names no folder above them."""

import os
from pathlib import Path

from bytewall.corpus.loading import Sources, source_names
from bytewall.detectors.detector import Detector
from bytewall.storage import StrPath


def short_names(sources: Sources) -> list[str]:
    return [os.path.basename(os.path.abspath(name)) for name in source_names(sources)]


def model_name(model: StrPath | Detector) -> str:
    return model.architecture if isinstance(model, Detector) else Path(model).name
