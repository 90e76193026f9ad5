"""Load, adapt, run and save transformers models.

Start at `loading.starting_model`, which returns the model that a run begins with.

- `pretrained`, `weights/`, `configs`: load weights and their configuration strictly, from the Hub or from files.
- `lora`, `encoders`: add LoRA adapters, or the classification head that `decide` trains.
- `attention`, `logits`: attention masks for packed sequences, and forward passes that save memory.
"""
