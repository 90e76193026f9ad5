"""Save and restore checkpoints: the trainable weights, the optimizer's state and the run's record at one step.

A checkpoint needs nothing else, because the data loader's position, the learning rate and the random state can all be
computed from the step number and the settings. It holds only safetensors and JSON files.

- `folders`: finding the last intact checkpoint, and deleting old ones.
- `tensors`: the files of tensors, which any number of ranks can write and any other number can read.
- `writer`: saving a checkpoint atomically, and uploading it in the background.
"""
