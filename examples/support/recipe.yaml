# Train a classifier on made-up messages to a shop, which write.py generates. Each has a yes/no question, a choice and
# a score to predict. The model has 23 million parameters, and is downloaded from the Hugging Face Hub.
name: support
kind: decisions
sources: messages.jsonl
split: {test: 0.15}
train:
  model: sentence-transformers/all-MiniLM-L6-v2
  steps: 120
