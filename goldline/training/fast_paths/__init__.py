"""What makes training fast on a GPU, and keeps it within the GPU's memory.

A *fast path* computes what some plainer code does, and is used only if it agrees with that code on a small batch.

- `checking`: that comparison.
- `varlen`: flash attention for packed rows and shared prompts.
- `sizing`: the default size of a micro-batch.
- `out_of_memory`, `splitting`: halving the micro-batches of a step that ran out of memory.

The compiled loss is in `objectives.next_token`, and the static KV cache in `decoding.static`.
"""
