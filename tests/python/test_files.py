"""The command line on files that numpy and PyTorch wrote."""

import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch


@pytest.fixture
def arrays(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    generator = np.random.default_rng(0)
    matrices = {name: generator.standard_normal((2, 9, 3, 8), np.float32) for name in "qkv"}
    return matrices | {"seqlens_k": np.array([4, 9], np.int32), "mask": generator.random((9, 9)) < 0.8}


def attnjit(*arguments):
    command = [sys.executable, "-m", "attnjit", "run", "--device", "sim", "-o", "out.safetensors", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def output_of(*arguments):
    done = attnjit(*arguments)
    assert done.returncode == 0, done.stderr
    return safetensors.numpy.load_file("out.safetensors")["o"]


def test_every_way_to_save_them_gives_the_same_bits(arrays):
    safetensors.numpy.save_file(arrays, "clean.safetensors")
    wanted = output_of("clean.safetensors")
    wide = {name: x.astype({"f": "f8", "i": "i8", "b": "?"}[x.dtype.kind]) for name, x in arrays.items()}
    for changed in (
        arrays,
        wide,
        *({name: np.asfortranarray(x) for name, x in each.items()} for each in (arrays, wide)),
    ):
        np.savez("a.npz", **changed, notes=np.array(["unused"]))
        np.savez_compressed("b.npz", **changed)
        for name, array in changed.items():
            np.save(name, array)
        for files in (["a.npz"], ["b.npz"], [f"{name}.npy" for name in changed]):
            np.testing.assert_array_equal(output_of(*files), wanted)

    tensors = {name: torch.from_numpy(x) for name, x in wide.items()}
    tensors |= {name: tensors[name].transpose(1, 2).contiguous() for name in "qkv"}
    safetensors.torch.save_file(tensors, "torch.safetensors", {"format": "pt", "note": "é"})
    np.testing.assert_array_equal(output_of("torch.safetensors", "--layout", "bhsd").swapaxes(1, 2), wanted)


def test_what_cannot_be_read_is_named(arrays):
    np.savez("big-endian.npz", **arrays | {"k": arrays["k"].astype(">f4")})
    np.savez("objects.npz", **arrays | {"v": np.array([None])})
    np.savez("huge.npz", **arrays | {"v": np.full((2, 9, 3, 8), 1e300)})
    np.savez("unnamed.npz", *arrays.values())
    np.savez("good.npz", **arrays)
    np.save("q", arrays["q"])
    torch.save(torch.ones(1), "torch.pt")
    with open("good.npz", "rb") as source, open("flipped.npz", "wb") as flipped:
        flipped.write(source.read().replace(arrays["k"].tobytes()[:8], bytes(8)))
    with open("vast.npy", "wb") as vast:
        np.lib.format.write_array_header_2_0(vast, {"descr": "<f4", "fortran_order": False, "shape": (2**20,) * 3})
    for arguments, message in [
        ("big-endian.npz", "tensor 'k' is >f4; attnjit reads little-endian"),
        ("objects.npz", "tensor 'v' is |O"),
        ("huge.npz", "beyond float32"),
        ("unnamed.npz", "no tensor is named 'q'; it has: arr_0"),
        ("flipped.npz", "the checksum of k.npy is wrong"),
        ("torch.pt", "a pickle from torch.save"),
        ("good.npz q.npy", "both good.npz and q.npy hold a tensor 'q'"),
        ("good.npz vast.npy --score score+vast[b,h,q]", "this machine has"),
    ]:
        done = attnjit(*arguments.split())
        assert done.returncode == 2
        assert message in done.stderr
