import json

import pyarrow.compute as pc

from goldline.extend import Checked, EncodedRow, Field, Keys, Kind, Section, digests, drop, encoded, fold, strings


class Settings(Section):
    system: str | None = None


class Preferences(Kind):
    Settings = Settings
    fields = (
        Field("id"),
        Field("prompt", ("instruction",), required=True),
        Field("chosen", required=True),
        Field("rejected", required=True),
    )

    def inspect(self, rows, attached, cache, encoder):
        same = pc.equal(rows["chosen"], rows["rejected"])
        return Checked(drop(rows, "filter", "no-preference", pc.if_else(same, "Both answers are the same.", None)))

    def keys(self, rows, attached):
        prompts = strings([prompt and fold(prompt) for prompt in rows["prompt"].to_pylist()])
        pairs = strings([json.dumps(row) for row in rows.select(["prompt", "chosen", "rejected"]).to_pylist()])
        return Keys(group=prompts, leak=digests(prompts), duplicate=digests(pairs))

    def encode(self, rows, attached, encoder):
        def tokens(row):
            if row["reason"]:
                return EncodedRow()
            prompt = encoder.prompt(self.settings.system, row["prompt"])
            ids = prompt.ids + encoder.answer(prompt, row["chosen"])
            if len(ids) > encoder.context:
                return EncodedRow(reason="too-long", detail=f"It has {len(ids)} tokens.")
            return EncodedRow([(ids, [(len(prompt.ids), len(ids))])])

        return encoded(rows, [tokens(row) for row in rows.select(["prompt", "chosen", "reason"]).to_pylist()])
