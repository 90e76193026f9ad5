# Pretrain a tiny model on a made-up text corpus, which write.py generates.
# The corpus deliberately has duplicates, nearly empty documents, and passages from a benchmark (quiz.jsonl).
name: almanac
kind: text
sources:
  - path: villages.jsonl
text:
  min_characters: 50
  decontaminate: [quiz.jsonl]
split: {validation: 0.05, test: 0.05}
tokenizer: {train: 1000}
train:
  objective: pretrain
  model: {hidden_size: 96, num_attention_heads: 4, num_hidden_layers: 2, intermediate_size: 256}
  context: 128
  steps: 300
  learning_rate: 0.003
