import pytest

from dentpipe.ingestion.cohort import ingest_cohort
from dentpipe.storage.home import Home


@pytest.fixture
def home(tmp_path):
    return Home.open(tmp_path / "home")


@pytest.fixture
def source_directory(tmp_path):
    (tmp_path / "disk").mkdir()
    return tmp_path / "disk"


@pytest.fixture
def ingest(home, source_directory):
    return lambda cohort="north", path=source_directory, **options: ingest_cohort(
        home, path, cohort, **options
    )
