import pytest


@pytest.fixture(
    params=[
        "cpu",
        pytest.param("cuda", marks=pytest.mark.gpu),
        pytest.param("opencl", marks=pytest.mark.opencl),
    ]
)
def device(request):
    """Every device, since to hold and move data compiles next to nothing."""
    return request.param
