"""Writes tests/fixtures/pickle: one small state dict in each form that torch.save has.

    python tests/reference/make_pickle_fixtures.py    # needs torch
"""

import zipfile
from collections import OrderedDict
from pathlib import Path
from unittest import mock

import torch

FOLDER = Path(__file__).resolve().parent.parent / "fixtures" / "pickle"


def state_dict():
    matrix = torch.arange(6.0).reshape(2, 3)
    state = OrderedDict(
        mask=torch.ones(3, dtype=torch.bool),
        positions=torch.arange(2).expand(3, 2),
        matrix=matrix,
        tied=matrix,
        row=matrix[1],
        transposed=matrix.t(),
        column=matrix[:, 1],
        half=torch.tensor([0.5, -2.0], dtype=torch.float16),
        bfloat=torch.nn.Parameter(torch.tensor([1.5, -3.0], dtype=torch.bfloat16)),
        scalar=torch.tensor(-1e4),
        empty=torch.zeros(0, 2),
    )
    state._metadata = OrderedDict({"": {"version": 1}})
    return state


def main():
    FOLDER.mkdir(exist_ok=True)
    torch.save(state_dict(), FOLDER / "zip.bin")
    torch.save(state_dict(), FOLDER / "stream.bin", _use_new_zipfile_serialization=False)
    torch.save(state_dict(), FOLDER / "protocol4.bin", _use_new_zipfile_serialization=False, pickle_protocol=4)
    torch.serialization.set_crc32_options(False)
    torch.save(state_dict(), FOLDER / "no_crc.bin")
    # With the limit at 0, sizes and offsets are written as those beyond 4 GB are.
    with (
        mock.patch("zipfile.ZIP64_LIMIT", 0),
        zipfile.ZipFile(FOLDER / "zip.bin") as source,
        zipfile.ZipFile(FOLDER / "zip64.bin", "w") as target,
    ):
        for name in source.namelist():
            target.writestr(zipfile.ZipInfo(name), source.read(name))


if __name__ == "__main__":
    main()
