"""The loader of padded rows."""

from dataclasses import replace

from tests.shop import valid_questions

EOS_ID = 2


def test_resuming_in_any_epoch_gives_the_batches_of_an_uninterrupted_run(shop):
    loader = shop.build(valid_questions(range(7))).loader("train", batch_size=3, epochs=3)
    batches = [rows.tolist() for rows in loader.row_numbers()]
    first_epoch, second_epoch = batches[:3], batches[3:6]
    assert sorted(row for rows in second_epoch for row in rows) == list(range(7))
    assert first_epoch != second_epoch
    for start in range(9):
        assert [rows.tolist() for rows in replace(loader, start=start).row_numbers()] == batches[start:]


def test_the_end_token_stays_a_target_when_it_is_also_the_padding(shop):
    loader = shop.build(valid_questions([1, 123456789])).loader("train", shuffle=False)
    (batch,) = replace(loader, pad_id=EOS_ID)
    assert (batch["input_ids"][0] == EOS_ID).sum() > 1
    assert (batch["labels"] == EOS_ID).sum(axis=1).tolist() == [1, 1]
