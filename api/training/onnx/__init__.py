"""Export to ONNX. Its modules import the package onnx, which is an extra."""
