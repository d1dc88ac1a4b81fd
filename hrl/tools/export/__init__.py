"""Writing a trained policy as an ONNX file, by tracing the code that it acts with."""
