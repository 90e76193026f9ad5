"""Generate the example's data: made-up traces of an agent that books meeting rooms, some with deliberate errors.

    python examples/rooms/write.py

The traces are repetitive, so that a tiny model can learn them quickly.
"""

import itertools
import json
import random
from pathlib import Path

ROOMS = {"Alder": 4, "Birch": 8, "Cedar": 12, "Larch": 20}
"""The number of seats in each room, smallest first."""
DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday"]
TRIALS = 2

Message = dict[str, object]


def booking(room: str, day: str, result: str) -> list[Message]:
    function = {"name": "book", "arguments": json.dumps({"room": room, "day": day})}
    call = {"role": "assistant", "content": None, "tool_calls": [{"id": "1", "type": "function", "function": function}]}
    return [call, {"role": "tool", "tool_call_id": "1", "content": result}]


def run(day: str, people: int, trial: int, rng: random.Random) -> tuple[float, list[Message]]:
    """Return the reward and messages of one attempt. In the second trial, the first room tried may be too small."""
    request = f"Book a room for {people} people on {day}." if trial else f"We are {people}, and need a room on {day}."
    messages = [{"role": "system", "content": "You book meeting rooms."}, {"role": "user", "content": request}]
    fitting = next(number for number, seats in enumerate(ROOMS.values()) if seats >= people)
    for room in list(ROOMS)[max(fitting - trial, 0) :]:
        if ROOMS[room] < people:
            messages += booking(room, day, f"Error: {room} has only {ROOMS[room]} seats")
        elif rng.random() < 0.25:
            messages += booking(room, day, f"Error: {room} is taken")
        else:
            done = {"role": "assistant", "content": f"{room} is yours on {day}."}
            return 1.0, [*messages, *booking(room, day, "Booked"), done]
    return 0.0, [*messages, {"role": "assistant", "content": f"No room is free on {day}."}]


def main() -> None:
    rng, records = random.Random(7), []
    for day, people, trial in itertools.product(DAYS, range(2, 16), range(TRIALS)):
        reward, messages = run(day, people, trial, rng)
        task = f"{day.lower()}-{people}"
        records.append({"trace_id": f"{task}-{trial}", "task_id": task, "reward": reward, "messages": messages})
    # Add a copy without the system prompt, and a trace in which a tool result has no tool call.
    first = records[0]
    records.append(first | {"trace_id": "a-copy", "messages": first["messages"][1:]})
    records.append(first | {"trace_id": "a-lost-call", "messages": [*first["messages"][:2], *first["messages"][3:]]})
    lines = "".join(json.dumps(record) + "\n" for record in records)
    Path(__file__).with_name("traces.jsonl").write_text(lines, encoding="utf-8", newline="\n")


if __name__ == "__main__":
    main()
