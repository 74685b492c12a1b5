import pytest

from cqa_runtime.backends.choice import BACKENDS, check_installed
from cqa_runtime.backends.cuda import GraphBackend
from cqa_runtime.backends.pytorch.backend import TorchBackend
from cqa_runtime.backends.sessions import CPU
from cqa_runtime.routing.router import Router
from cqa_runtime.support.errors import CqaError

# The graphs that GPUs run, on the CPU provider, and with tiles small enough that there are several.
TILED = {
    "graph-on-cpu": lambda model: GraphBackend(model, 1, tile=300, provider=CPU),
    "torch-tiled": lambda model: TorchBackend(model, 1, tile=300),
}


@pytest.fixture(params=[*BACKENDS, *TILED])
def open_router(request):
    """Every back end joins the suite through this."""
    name = request.param
    try:
        check_installed("cpu" if name in TILED else name)
    except CqaError as error:
        pytest.skip(f"{name}: {error}")

    def opened(model):
        if name == "tensorrt":
            from cqa_export.exporting import with_engines

            model = with_engines(model, "float32")
        router = Router(model, "onnx" if name in TILED else name)
        if name in TILED:
            router.backend = TILED[name](model)
        return router

    return opened
