# Train a classifier on a Hugging Face dataset that is already in the format of the `decisions` kind. Use a GPU.
name: typed-decisions
kind: decisions
sources:
  - {path: "hf://datasets/LocalLLaMA/typed-decisions", config: all, from_split: train}
  - {path: "hf://datasets/LocalLLaMA/typed-decisions", config: all, from_split: test, split: test}
train:
  model: answerdotai/ModernBERT-base
  context: 2048
  steps: 600
  batch_size: 16
  learning_rate: 0.00005
