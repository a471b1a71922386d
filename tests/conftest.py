import logging

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture
def cli():
    """Run the real command line in this process: `cli("scan", model, path)`."""
    from typer.testing import CliRunner

    from bytewall.cli.main import load_app

    yield lambda *arguments, **options: CliRunner().invoke(load_app(), [str(a) for a in arguments], **options)
    log = logging.getLogger("bytewall")
    log.handlers, log.propagate = [], True
    log.setLevel(logging.NOTSET)
