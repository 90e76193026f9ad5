"""Load, adapt, run and save transformers models.

Start at `loading.load_starting_model`, which returns the model that a run begins with.

- `pretrained`, `weights/`, `configs`: load weights and their configuration strictly, from the Hub or from files.
- `lora`, `encoders`: add LoRA adapters, or the classification head that `decide` trains.
- `experts`, `multimodal`: what mixtures of experts and multimodal checkpoints need.
- `empty`: build a model without weights, for `goldline train --dry-run`.
- `saving`: save the final model and its tokenizer for transformers.
- `attention`, `logits`: attention masks for packed sequences, and forward passes that save memory.
"""
