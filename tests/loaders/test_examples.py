from dataclasses import replace

import numpy as np

from goldline.loaders.tokens import TokenStream
from tests.shop import sound


def test_resuming_in_any_epoch_gives_the_batches_of_an_unbroken_run(shop):
    loader = shop.build(sound(range(7))).loader("train", batch_size=3, epochs=3)
    whole = [rows.tolist() for rows in loader.row_numbers()]
    assert sorted(row for rows in whole[3:6] for row in rows) == list(range(7))
    assert whole[:3] != whole[3:6]
    for start in range(9):
        assert [rows.tolist() for rows in replace(loader, start=start).row_numbers()] == whole[start:]


def test_the_end_token_stays_a_target_when_it_is_also_the_padding(shop):
    loader = replace(shop.build(sound([1, 123456789])).loader("train", shuffle=False), pad_id=2)
    (batch,) = loader
    assert (batch["input_ids"][0] == 2).sum() > 1
    assert (batch["labels"] == 2).sum(axis=1).tolist() == [1, 1]


def test_a_stream_over_several_files_indexes_like_one_array(tmp_path):
    whole = np.arange(10, dtype="<u2")
    for number, part in enumerate([whole[:3], whole[3:3], whole[3:]]):
        np.save(tmp_path / f"{number}.npy", part)
    stream = TokenStream(sorted(tmp_path.iterdir()), whole.dtype)
    for index in (0, 3, -1, slice(2, 8), slice(None, None, -2), slice(5, 2), slice(0, 0), [9, 0, 3]):
        assert np.array_equal(stream[index], whole[index])
