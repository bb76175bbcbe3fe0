import pytest

from support.isolation import isolated

_isolated = pytest.fixture(autouse=True)(isolated)
