"""Turning text, prompts and conversations into token ids.

This package uses the `tokenizers` library and Jinja directly, because importing transformers would import torch.

    vocabulary     `Vocabulary`, the files that define a tokenizer, and training a new one
    pretrained     loading a tokenizer from the Hugging Face Hub or from disk
    chat           rendering a chat template
    encoder        `Encoder`, which tokenizes a prompt and its answer
    conversations  tokenizing a conversation of many turns, for `traces`
    windows        splitting a long conversation into windows that fit the context
    documents      tokenizing whole documents in bulk, for `text`
    fast           the fast engine behind `documents`
    spelling       finding the characters that a tokenizer can't spell
    decisions      tokenizing a state with its questions and labels, for `decisions`
"""
