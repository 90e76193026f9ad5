# Train a classifier with soft labels: the crowd votes of AmbiEnt (Alisa Liu and colleagues, 2023; CC BY 4.0).
# Each line of the source file looks like this:
# {"premise": "...", "hypothesis": "...", "votes": {"entailment": 4, "neutral": 5, "contradiction": 0}}
name: ambient
kind: decisions
sources: decisions_data/ambient_votes.jsonl
decisions:
  state: [premise, hypothesis]
  votes: votes
  instructions: What does the premise say of the hypothesis?
split: {test: 0.2}
train: {model: sentence-transformers/all-MiniLM-L6-v2, steps: 100}
