import pytest
from places import place_in


@pytest.fixture(params=["file", "sqlite", "postgres"])
def place(request, tmp_path):
    return place_in(request.param, tmp_path)


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    return place_in(request.param, tmp_path)
