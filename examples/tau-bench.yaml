# Train with self-distillation (SDPO) on tau-bench's airline agent traces (Shunyu Yao and colleagues, 2024; MIT licence).
name: tau-bench
kind: traces
sources:
  - path: https://raw.githubusercontent.com/sierra-research/tau-bench/59a200c6d575d595120f1cb70fea53cef0632f6b/historical_trajectories/gpt-4o-airline.json
traces:
  error_kinds:
    wrong_total: 'total price is (?P<total>\d+)'
    no_seat: '(not enough seats on flight|flight) (?P<flight>HAT\d+)'
    cannot_pay: 'balance|payment method|certificate'
split: {validation: 0, test: 0.25} # Few tasks have errors, so a smaller test split would have none of them.
train:
  objective: sdpo
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  context: 640
  steps: 16
  batch_size: 1
  learning_rate: 0.00002
  sdpo:
    hints:
      wrong_total: "Hint: the payments must add up to {{ total }}."
      no_seat: "Hint: flight {{ flight }} can't be booked. Tell the user, and offer another."
      cannot_pay: "Hint: that payment method won't do. Ask the user for another."
