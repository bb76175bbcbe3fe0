import pytest

from support.isolation import isolated, stopped_session

_isolated = pytest.fixture(autouse=True)(isolated)


@pytest.fixture(autouse=True)
def _with_no_other_session():
    with stopped_session():
        yield
