"""Run an ONNX graph on the CPU, without importing torch."""

from typing import Any


def session_for(graph: bytes | str, threads: int = 0) -> Any:
    """`graph` is a file's content or its path. With 0 threads, every core is used."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
