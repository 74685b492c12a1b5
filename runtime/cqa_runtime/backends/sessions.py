"""Opens ONNX Runtime sessions."""

from typing import Any

from cqa_runtime.support.errors import CqaError, require

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


def check_provider(provider: str) -> None:
    require("gpu" if provider == CUDA else "cpu", "onnxruntime")
    import onnxruntime

    if provider not in onnxruntime.get_available_providers():
        raise CqaError(
            f"this ONNX Runtime has no {provider}; run pip uninstall onnxruntime, "
            'then, in a clone of cqa, pip install ".[gpu]"'
        )


def open_session(graph: bytes, threads: int, provider: str = CPU) -> Any:
    check_provider(provider)
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Idle threads that spin would take the cores from NumPy and from the tokeniser.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # TF32 would make float32 scores differ from the CPU's by more than the tolerance.
    settings = {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"} if provider == CUDA else {}
    if provider == CUDA:
        onnxruntime.preload_dlls()
    session = onnxruntime.InferenceSession(graph, options, providers=[(provider, settings)])
    session.disable_fallback()
    if session.get_providers()[0] != provider:
        raise CqaError(f"{provider} is installed but did not start; it needs a GPU, CUDA and cuDNN (see --doctor)")
    return session
