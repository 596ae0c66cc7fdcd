import os
from pathlib import Path
from uuid import uuid4

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session", autouse=True)
def _records_home_of_wider_fixtures(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUGFEDCBT_HOME", str(tmp_path_factory.mktemp("records")))
        yield


@pytest.fixture(autouse=True)
def _records_home(monkeypatch):
    """No test writes to the real home folder, or finds another test's ledger."""
    monkeypatch.setenv("AUGFEDCBT_HOME", str(Path(os.environ["AUGFEDCBT_HOME"], uuid4().hex)))


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the public data in a folder named shared beside the checkout")
    return SHARED


@pytest.fixture
def exact_networks(monkeypatch):
    """Templates are made of the people as they are, with no stand-ins and no edge unfolded."""
    monkeypatch.setattr("augfedcbt.disclosure.stand_ins.TemplateScreen.safe_edges", lambda _: ())
