# Train on the same questions as recipe.yaml: first a short supervised run, and then reinforcement learning (GRPO).
# A query is rewarded when it returns the same rows as the audited gold (reference) SQL.
name: library-grpo
kind: sql
sources:
  - path: train.jsonl
  - path: test.jsonl
    split: test
sql:
  databases: databases
  template: "{{ question }}" # There is only one database, so a model trained from scratch needs no schema.
split: {validation: 0.05}
tokenizer: {train: 1000}
train:
  objective: grpo
  model: {hidden_size: 128, num_attention_heads: 4, num_hidden_layers: 2, intermediate_size: 512}
  context: 128
  sft_first: {steps: 200, batch_size: 16, learning_rate: 0.002}
  steps: 250
  batch_size: 16
  learning_rate: 0.0004
  grpo: {group_size: 8, max_new_tokens: 64}
evaluate: {max_new_tokens: 64}
