# Build a text dataset from the Human-AI Parallel corpus (David Brown and others), which has texts written by people
# and continuations of them written by language models.
# Its ids have the form BASE@AUTHOR. Rows with the same BASE come from one text, and are kept in the same split.
name: human-ai
kind: text
sources:
  - path: hf://datasets/browndw/human-ai-parallel-corpus
    from_split: train
    columns: {id: doc_id, text: text}
tokenizer: {train: 16000}
