"""Ways to run a model one token at a time, which `generation.Generator` samples from.

- `decoders`: the interface, transformers' own cache, and a decoder with no cache, which is right for every model.
- `static`: a KV cache of fixed size, whose steps are replayed as CUDA graphs.
- `choice`: finds the fastest of these that gives a model's own logits.
"""
