# The Human-AI Parallel corpus, by David Brown and others: texts by people, and language models' continuations of them.
# Its ids are BASE@AUTHOR, so all that comes from one text shares a split.
name: human-ai
kind: text
sources:
  - path: hf://datasets/browndw/human-ai-parallel-corpus
    from_split: train
    columns: {id: doc_id, text: text}
tokenizer: {train: 16000}
