"""What the keys of an entrenar manifest mean in a recipe.

Keys are written with dots, so `data.split.val` means the `val` in the `split` section of `data`.
"""

TRAIN_DATA_KEYS = ("data.train", "data.source", "data.train_path")
MODEL_KEYS = ("model.source", "model.path", "base_model.checkpoint")
TOKENIZER_KEYS = ("data.tokenizer", "data.preprocessing.tokenize.tokenizer", "tokenizer.path")
HELD_OUT_KEYS = {"data.val": "validation", "data.val_path": "validation", "data.test": "test"}
RECIPE_KEYS = {
    "data.split.val": "split.validation",
    "data.split.test": "split.test",
    "data.split.seed": "split.seed",
    "data.seq_len": "train.context",
    "data.max_length": "train.context",
    "data.preprocessing.tokenize.max_length": "train.context",
    "data.loader.batch_size": "train.batch_size",
    "data.batch_size": "train.batch_size",
    "training.batch_size": "train.batch_size",
    "seed": "train.seed",
    "training.seed": "train.seed",
    "model.device": "train.device",
    "optimizer.lr": "train.learning_rate",
    "optimizer.weight_decay": "train.weight_decay",
    "training.learning_rate": "train.learning_rate",
    "training.weight_decay": "train.weight_decay",
    "scheduler.name": "train.decay",
    "training.lr_scheduler": "train.decay",
    "scheduler.warmup.ratio": "train.warmup",
    "training.max_steps": "train.steps",
    "training.gradient.clip_norm": "train.gradient_clip",
    "training.grad_clip": "train.gradient_clip",
    "training.max_grad_norm": "train.gradient_clip",
    "optimizer.max_grad_norm": "train.gradient_clip",
    "training.checkpoint.save_every": "train.checkpoint_every",
    "training.save_interval": "train.checkpoint_every",
    "training.gradient_checkpointing": "train.activation_checkpointing",
    "training.checkpoint.keep_last": "train.keep_checkpoints",
}
"""The recipe key for each manifest key that has a direct equivalent. Where two map to the same one, the first wins."""
LORA_RECIPE_KEYS = {
    "lora.rank": "train.lora.rank",
    "lora.alpha": "train.lora.alpha",
    "lora.dropout": "train.lora.dropout",
    "lora.target_modules": "train.lora.targets",
    "lora.quantize_base": "train.lora.nf4",
}
_SAME_FIELDS = (
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
    "vocab_size",
    "max_position_embeddings",
    "rms_norm_eps",
    "rope_theta",
    "tie_word_embeddings",
)
_RENAMED_FIELDS = {
    "num_layers": "num_hidden_layers",
    "num_heads": "num_attention_heads",
    "num_kv_heads": "num_key_value_heads",
    "max_seq_length": "max_position_embeddings",
    "use_bias": "attention_bias",
}
MODEL_CONFIG_FIELDS = {
    f"{section}.{key}": _RENAMED_FIELDS.get(key, key)
    for section in ("model.architecture", "model")
    for key in (*_SAME_FIELDS, *_RENAMED_FIELDS)
}
"""The field of a `transformers` model config for each manifest key that describes the architecture."""
DECAY_NAMES = {"cosine_annealing": "cosine", "constant": "none"}
BUILT_IN_VALUES = {
    "optimizer.name": "adamw",
    "optimizer.type": "adamw",
    "optimizer.beta1": 0.9,
    "optimizer.beta2": 0.95,
    "optimizer.betas": [0.9, 0.95],
    "optimizer.epsilon": 1e-8,
    "model.architecture": "llama",
    "model.preset": "llama",
    "model.dropout": 0,
    "base_model.freeze": True,
    "data.loader.shuffle": True,
    "model.architecture.type": "transformer",
    "model.mode": "transformer",
    "training.mode": "causal_lm",
    "lora.quant_type": "nf4",
    "lora.bias": "none",
}
"""Settings that describe what Goldline always does, and so need neither a recipe key nor a warning."""
UNSUPPORTED_REASONS = {
    "training.epochs": "Goldline counts steps, so set `train.steps`",
    "optimizer.name": "the recipe uses AdamW",
    "monitoring": "each run logs its own metrics",
    "training.mixed_precision": "a GPU that supports bfloat16 always uses it",
    "training.eval_interval": "the validation loss is measured at each checkpoint",
    "training.warmup_steps": "it must be less than `training.max_steps`",
    "scheduler.warmup.steps": "it must be less than `training.max_steps`",
    "data.output_column": "the kind `text` trains on every token; for prompts with answers, use the kind `chat`",
    "output.dir": "runs are kept in the store",
    "training.output_dir": "runs are kept in the store",
}
