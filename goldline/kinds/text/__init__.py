"""The `text` kind: documents to pretrain on."""
