"""From tensors and images to the bytes that cross the air, and back."""
