"""Readers for the weights formats that Goldline supports besides safetensors: GGUF (`gguf_file`) and APR (`apr`).

Each returns a `content.WeightsFile`, whose tensors and configuration fields have the names that transformers uses.
`entrenar` corrects for the conventions of the entrenar trainer's files.
"""
