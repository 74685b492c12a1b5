"""Opens ONNX Runtime sessions."""

import sys
from contextlib import redirect_stdout
from typing import Any

from cqa_runtime.support.errors import CqaError, install_hint, require

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


def check_provider(provider: str) -> None:
    require("gpu" if provider == CUDA else "cpu", "onnxruntime")
    import onnxruntime

    if provider not in onnxruntime.get_available_providers():
        raise CqaError(f"this ONNX Runtime has no {provider}, so uninstall onnxruntime first. {install_hint('gpu')}")


def open_session(graph: bytes, threads: int, provider: str = CPU) -> Any:
    check_provider(provider)
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Idle threads that spin would take the cores from NumPy and from the tokeniser.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if provider == CPU:
        return onnxruntime.InferenceSession(graph, options, providers=[CPU])
    failure = f"{provider} is installed but did not start; it needs a GPU, CUDA and cuDNN (see --doctor)"
    # TF32 would make float32 scores differ from the CPU's by more than the tolerance.
    settings = {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}
    # ONNX Runtime prints what it fails to load, and stdout is for results.
    with redirect_stdout(sys.stderr):
        onnxruntime.preload_dlls()
        try:
            session = onnxruntime.InferenceSession(graph, options, [(provider, settings)], enable_fallback=False)
        except RuntimeError as error:
            raise CqaError(f"{failure}: {error}") from None
    session.disable_fallback()
    if session.get_providers()[0] != provider:
        raise CqaError(failure)
    return session
