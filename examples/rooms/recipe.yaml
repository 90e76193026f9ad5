# Train a tiny model on made-up traces of an agent that books rooms, which write.py generates.
# After supervised training, self-distillation (SDPO) teaches it to respond to tool errors as the hints below advise.
name: rooms
kind: traces
sources: traces.jsonl
traces:
  min_reward: 1
  error_kinds:
    too_small: '(?P<room>\w+) has only'
    taken: '(?P<room>\w+) is taken'
split: {validation: 0.1, test: 0.2}
tokenizer: {train: 400}
train:
  objective: sdpo
  model: {hidden_size: 64, num_attention_heads: 4, num_hidden_layers: 2, intermediate_size: 256}
  context: 320
  sft_first: {steps: 150, learning_rate: 0.003}
  steps: 40
  sdpo:
    hints:
      too_small: "Book a larger room than {{ room }}."
      taken: "Book the room after {{ room }}."
