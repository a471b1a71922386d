import pytest

from tests.labels.families import write_families


@pytest.fixture(scope="session")
def family_folder(tmp_path_factory):
    """Read-only: three usable families, and one that is too small."""
    return write_families(
        tmp_path_factory.mktemp("families"), {"ash": 80, "birch": 60, "cédar": 50, "elm": 4}
    )
