# Clean a made-up web crawl, which write.py generates, and pretrain a tiny model on what is left.
# To see what each step does: goldline build recipe.yaml --sample 200
name: crawl
kind: text
sources:
  - path: pages.jsonl    # With Goldline's `web` extra, this can be WARC, WET or HTML files.
clean:
  - map: steps.py:unescape_html
  - repeated_lines: {min_documents: 10}
  - language: [en]
  - quality: [gopher, fineweb]
  - drop_if: steps.py:is_blocked_site
  - mask: [email, ip, phone]
split: {validation: 0.1, test: 0.1}
tokenizer: {train: 600}
train:
  objective: pretrain
  model: {hidden_size: 96, num_attention_heads: 4, num_hidden_layers: 2, intermediate_size: 256}
  context: 128
  steps: 100
  learning_rate: 0.003
