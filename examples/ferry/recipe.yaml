# Fine-tune a small chat model on made-up chats with a ferry company's help desk, which write.py generates.
# The model has 135 million parameters, and is downloaded from the Hugging Face Hub.
name: ferry
kind: chat
sources: chats.jsonl
split: {validation: 0.1, test: 0.1}
train:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  steps: 40
