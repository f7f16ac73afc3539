import pytest

from tests.frameworks.strict_model import strict_model


@pytest.fixture
async def model():
    async with strict_model() as model:
        yield model
    assert model.refusals == []
