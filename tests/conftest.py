import array_api_strict
import numpy as np
import pytest


@pytest.fixture(params=["numpy", "strict"])
def xp(request):
    return {"numpy": np, "strict": array_api_strict}[request.param]
