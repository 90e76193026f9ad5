"""Train on several processes. The collectives that they share are in `goldline.training.distributed`.

- `strategy`: the choice between DDP and FSDP.
- `sharding`: FSDP, and whole copies of a sharded model.
- `launch`, `worker`: starting the processes on this machine, without torchrun.
"""
