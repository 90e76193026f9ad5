# Fine-tune a small chat model on Spider, a text-to-SQL dataset. docs/spider.md says where to get the data.
# Paths are relative to this file. Unpack or link Spider next to it as spider_data, or change the paths.
name: spider
kind: sql
sources:
  - path: spider_data/train_spider.json
  - path: spider_data/dev.json
    split: test
sql:
  databases: spider_data/database
train:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  context: 1024
  steps: 120 # The whole run takes about 50 minutes on one core. On a GPU, try 2400 with a batch_size of 16.
  batch_size: 4
  learning_rate: 0.0002
  checkpoint_every: 60
evaluate:
  limit: 260 # Remove this to score all of dev.json.
  max_new_tokens: 128
