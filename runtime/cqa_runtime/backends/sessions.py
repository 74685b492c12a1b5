"""Opens ONNX Runtime sessions."""

from typing import Any

from cqa_runtime.errors import require


def open_session(graph: bytes, threads: int) -> Any:
    require("cpu", "onnxruntime")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Idle threads that spin would take the cores from NumPy and from the tokeniser.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
