"""Tokenizing many texts at once, with the ids of the `tokenizers` library but many times its speed.

bulk           `BulkTokenizer`, which chooses an engine, and gives the texts that it is unsure of to `tokenizers`
engine         what the engines have in common
byte_level     the engine for byte-level BPE, as in GPT-2, Llama 3 and Qwen
sentencepiece  the engine for SentencePiece-style BPE, as in Llama 2, Mistral and Gemma
wordpiece      the engine for BERT's WordPiece
"""
