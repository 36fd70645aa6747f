"""Moving a batch changes where its tensors live and nothing else. `meta` is the other device."""

import collections
import dataclasses
import types

import numpy as np
import torch
from torch.nn.utils.rnn import pack_sequence

from traind.torch._transfer import move

META = torch.device("meta")
T = torch.ones(4, 3, dtype=torch.float16)


def moved(tensor):
    return type(tensor) is torch.Tensor and tensor.is_meta and tensor.dtype == T.dtype


def test_nesting_and_plain_values_are_kept():
    array = np.zeros(2)
    batch = {"x": T, "m": {"ids": ["a"], "n": None, "array": array}, "p": (T, [T])}
    result = move(batch, META)
    assert list(result) == ["x", "m", "p"]
    assert result["m"] == {"ids": ["a"], "n": None, "array": array}
    assert (type(result["p"]), type(result["p"][1])) == (tuple, list)
    assert moved(result["x"]) and moved(result["p"][0]) and moved(result["p"][1][0])
    assert batch["x"] is T and batch["p"][1][0] is T


def test_bare_tensor_stays_one_tensor():
    result = move(T, META)
    assert moved(result) and result.shape == (4, 3)


def test_container_classes_are_kept():
    Pair = collections.namedtuple("Pair", "x label")

    @dataclasses.dataclass(frozen=True, slots=True)
    class Frozen:
        x: torch.Tensor
        name: str

    class Encoding(collections.UserDict):
        def __init__(self, source, **items):
            super().__init__(items)
            self.source = source

    nested = Encoding("outer", inner=Encoding("inner", x=T))
    batch = [
        Pair(T, 3),
        Frozen(T, "n"),
        collections.defaultdict(list, x=T),
        nested,
        types.SimpleNamespace(x=T),
        collections.deque([T]),
        types.MappingProxyType({"x": T}),
    ]
    result = move(batch, META)
    assert [type(each) for each in result] == [type(each) for each in batch]
    pair, frozen, default, encoding, namespace, queue, proxy = result
    assert (pair.label, frozen.name, default.default_factory) == (3, "n", list)
    assert (type(encoding["inner"]), encoding["inner"].source) == (Encoding, "inner")
    inner = encoding["inner"]["x"]
    assert all(
        map(moved, [pair.x, frozen.x, default["x"], inner, namespace.x, queue[0], proxy["x"]])
    )
    assert nested["inner"]["x"] is T


def test_hand_written_mapping_is_not_changed_in_place():
    class Fields(collections.abc.MutableMapping):
        def __init__(self):
            self.store = {"x": T}

        def __getitem__(self, key):
            return self.store[key]

        def __setitem__(self, key, value):
            self.store[key] = value

        def __delitem__(self, key):
            del self.store[key]

        def __iter__(self):
            return iter(self.store)

        def __len__(self):
            return len(self.store)

    batch = Fields()
    assert moved(move(batch, META)["x"])
    assert batch["x"] is T


def test_objects_that_move_themselves_are_asked_to():
    class Graph:
        def __init__(self, edges):
            self.edges = edges

        def to(self, device):
            return Graph(self.edges.to(device))

    graph, packed = move([Graph(T), pack_sequence([T])], META)
    assert moved(graph.edges) and moved(packed.data)
    assert packed.batch_sizes.device.type == "cpu"
