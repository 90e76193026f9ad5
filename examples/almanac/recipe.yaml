# A made-up corpus with copies, stubs and a benchmark's passages in it. write.py wrote it.
name: almanac
kind: text
sources:
  - path: villages.jsonl
text:
  min_characters: 50
  decontaminate: [quiz.jsonl]
split: {validation: 0.05, test: 0.05}
tokenizer: {train: 1000}
