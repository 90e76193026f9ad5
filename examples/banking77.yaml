# Train an intent classifier on Banking77 (Casanueva and colleagues at PolyAI, 2020; CC BY 4.0).
# Put its train.csv and test.csv in a folder called decisions_data, next to this file.
name: banking77
kind: decisions
sources:
  - path: decisions_data/train.csv
  - {path: decisions_data/test.csv, split: test}
where: lower(category) < 'contactless' # Only the first intents: listing all 77 nearly triples each row's length.
decisions: {state: text, label: category, name: intent, instructions: "What is this about?"}
train:
  model: sentence-transformers/all-MiniLM-L6-v2
  overrides: {attention_probs_dropout_prob: 0} # Attention is faster on a CPU without dropout.
  steps: 700 # About 15 minutes on one core.
  batch_size: 8
  learning_rate: 0.0001
  decay: linear
  checkpoint_every: 350
