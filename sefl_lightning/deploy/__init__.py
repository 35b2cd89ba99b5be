"""Using a trained model: rebuilding it from its file, predicting, and exporting to ONNX."""
