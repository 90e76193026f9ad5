"""Training objectives. Each one gives the trainer its batches and a module that computes their loss.

Start with `protocol`, which defines that interface, and then read `sft`, the usual objective. `base` has the
constructor that they all share.

- `sft` and `pretrain` minimize next-token cross-entropy, which `next_token` computes.
- `grpo` is reinforcement learning on SQL questions. It samples with `rollouts`, and its loss is in `grpo_loss`.
- `sdpo` is self-distillation on recoveries from tool errors. It uses `hints`, `sdpo_batches` and `sdpo_loss`.
- `dpo` is direct preference optimization, on pairs of a chosen and a rejected reply.
- `decide` trains an encoder to answer typed questions, and `calibration` then fits its temperatures.
- `batching` chooses a step's rows, and divides them between ranks, micro-batches and packed sequences.
"""
