"""What a model is trained for: its loss, its metrics and its predictions."""
