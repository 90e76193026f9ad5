"""Made-up traces, chat templates in several styles, and a function that builds a dataset from traces."""

import json

import goldline

PLAIN_TEMPLATE = "{% for m in messages %}<bos>{{ m.role }}\n{{ m.content }}<eos>\n{% endfor %}"
"""A chat template that separates the turns, and can't render tool calls."""
CALLING = (
    "{% if tools %}<bos>system\n{{ tools | tojson }}<eos>\n{% endif %}"
    "{% for m in messages %}<bos>{{ m.role }}\n{% if loop.last and m.role == 'assistant' %}(thinks)\n{% endif %}"
    "{{ m.content | trim }}{% for c in m.tool_calls or [] %}[{{ c.function.name }} {{ c.function.arguments | tojson }}]"
    "{% endfor %}<eos>\n{% endfor %}"
)
"""A chat template that renders tool calls, trims content, and writes the last turn differently from the others."""
ALTERNATING = (
    "<bos>{% for m in messages %}{% if (m.role == 'user') != (loop.index0 is even) %}"
    "{{ raise_exception('Roles must alternate') }}{% endif %}"
    "{{ '[Q] ' + m.content + ' [/Q]' if m.role == 'user' else ' ' + m.content + '<eos>' }}{% endfor %}"
)
"""A chat template that only accepts user and assistant turns, in strict alternation."""


def user(content):
    return {"role": "user", "content": content}


def reply(content, **fields):
    return {"role": "assistant", "content": content, **fields}


def share(role, value):
    """Return a turn in ShareGPT's form."""
    return {"from": role, "value": value}


def pair(name, prompt, chosen, rejected, **fields):
    """Return a preference record."""
    return {"id": name, "prompt": prompt, "chosen": chosen, "rejected": rejected, **fields}


def call_and_result(name, result, **arguments):
    """Return the two turns of a tool call. Every call has the same id, as happens in real traces."""
    call = {"id": "same", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return [reply(None, tool_calls=[call]), {"role": "tool", "tool_call_id": "same", "content": result}]


def trace_with_errors(number, errors=1):
    """Return a trace in which a tool call fails `errors` times in a row, and then the assistant replies."""
    calls = [
        turn for n in range(errors) for turn in call_and_result("move", f"Error: no file {number + n}", file=number + n)
    ]
    return {"id": f"t{number}", "messages": [user(f"Move file {number}."), *calls, reply(f"File {number} is gone.")]}


def build_traces(folder, train, test=None, context=512, template=PLAIN_TEMPLATE, **keys):
    """Write the records to `folder` and build them. `keys` are added to the recipe."""
    folder.mkdir(exist_ok=True)
    sources = []
    for split, records in (("train", train), ("test", test)):
        if records:
            (path := folder / f"{split}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
            sources.append({"path": str(path)} | ({"split": split} if split == "test" else {}))
    recipe = {"name": "traces", "kind": "traces", "sources": sources, "split": {"validation": 0, "test": 0}}
    tokenizer = {"train": 330, "context": context, "chat_template": template}
    return goldline.build(recipe | {"tokenizer": tokenizer} | keys, store=folder / "store", workers=1)


def decode_targets(dataset, split="train"):
    """Return the text of each span that is trained on."""
    examples, tokenizer = dataset.examples(split), dataset.tokenizer()
    sequences = (examples[number] for number in range(len(examples)))
    return [
        tokenizer.decode(sequence.ids[start:stop].tolist(), False)
        for sequence in sequences
        for start, stop in sequence.targets
    ]
