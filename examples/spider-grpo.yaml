# Train on Spider, set up as in spider.yaml: first a short fine-tuning run, and then reinforcement learning (GRPO).
# A query is rewarded when it returns the same rows as the audited gold (reference) SQL.
name: spider-grpo
kind: sql
sources:
  - path: spider_data/train_spider.json
  - path: spider_data/dev.json
    split: test
sql:
  databases: spider_data/database
  drop: [unusable, undetermined, zero-count] # If the right answer is 0, many wrong queries would be rewarded too.
  answer_tokens: 64
split: {validation: 0}
train:
  objective: grpo
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  context: 512
  sft_first: {steps: 40, batch_size: 4, learning_rate: 0.0002}
  steps: 20 # Together with sft_first, this takes about 30 minutes on one core.
  batch_size: 4
  learning_rate: 0.00002
  grpo: {group_size: 8, max_new_tokens: 64, temperature: 0.8}
evaluate:
  limit: 200
  max_new_tokens: 64
