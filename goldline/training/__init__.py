"""Train and evaluate a model on a published dataset.

This is the only package that imports torch and transformers. It needs neither Prefect nor DuckDB, so a GPU machine
can run it with only the training libraries installed: `python -m goldline.training`.

Start reading at `loop.train`, which sets up a run and hands it to `trainer.Trainer`.

- `preparation`: loading the starting model, adding its adapters and placing it on the devices.
- `steps`, `optimizers`: gradient accumulation and the learning rate schedule; AdamW and Muon.
- `memory/`: the estimate of GPU memory, for the defaults and for `goldline train --dry-run`.
- `checkpoints/`, `resume`, `logs`, `signals`: what a run writes, and how it continues after it was stopped.
- `reporting/`: the model card, and experiment trackers.
- `devices`: the device and mixed precision.
- `distributed`, `parallel/`: collectives, and training on several processes with DDP or FSDP.
- `generation`, `decoding/`: batched greedy decoding and sampling, and their KV caches.
- `fast_paths/`: attention for packed rows, and micro-batches that fit a GPU.
- `models/`: loading and saving models. `objectives/`: batches and losses. `evaluation/`: held-out scores.
"""
