# Train a tiny text-to-SQL model on questions about a made-up lending library, which write.py generates.
# Some of the gold (reference) SQL is deliberately broken, and three test questions leak into train.jsonl.
name: library
kind: sql
sources:
  - path: train.jsonl
  - path: test.jsonl
    split: test
sql:
  databases: databases
split: {validation: 0.05}
tokenizer: {train: 1000}
train:
  model: {hidden_size: 128, num_attention_heads: 4, num_hidden_layers: 2, intermediate_size: 512}
  context: 256
  steps: 600
  batch_size: 16
  learning_rate: 0.002
  checkpoint_every: 100
evaluate: {max_new_tokens: 64}
