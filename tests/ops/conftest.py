import pytest

from tests.ops.cases import Draw


@pytest.fixture(params=range(8))
def draw(request):
    return Draw(request.param)
