"""Turning text, prompts and conversations into token ids.

This package uses the `tokenizers` library and Jinja directly, because importing transformers would import torch.

    vocabulary     `Vocabulary`, the files that define a tokenizer, and training a new one
    pretrained     loading a tokenizer from the Hugging Face Hub or from disk
    chat           rendering a chat template
    traits         finding out how a chat template behaves
    encoder        `Encoder`, which tokenizes a prompt and its answer
    conversations  tokenizing a conversation of many turns, for `traces`, with the next three modules
    messages       converting turns to the messages that a template takes
    rendering      rendering a conversation, and finding its replies in the text
    spans          tokenizing rendered text in bulk, and finding the tokens of its replies
    windows        splitting a long conversation into windows that fit the context
    documents      tokenizing whole documents in bulk, for `text`
    fast           the fast engines behind `documents`, `spans` and the states of decisions
    spelling       finding the characters that a tokenizer can't spell
    decisions      tokenizing a state with its questions and labels, for `decisions`
"""
