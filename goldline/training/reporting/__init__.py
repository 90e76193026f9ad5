"""What a run tells others about itself: its model card, and its metrics in MLflow and Weights & Biases."""
