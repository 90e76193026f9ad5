"""The token stream."""

import numpy as np

from goldline.loaders.tokens import TokenStream


def test_a_stream_over_several_files_indexes_like_one_array(tmp_path):
    ids = np.arange(10, dtype="<u2")
    for number, part in enumerate([ids[:3], ids[3:3], ids[3:]]):
        np.save(tmp_path / f"{number}.npy", part)
    stream = TokenStream(sorted(tmp_path.iterdir()), ids.dtype)
    for index in (0, 3, -1, slice(2, 8), slice(None, None, -2), slice(5, 2), slice(0, 0), [9, 0, 3]):
        assert np.array_equal(stream[index], ids[index])
