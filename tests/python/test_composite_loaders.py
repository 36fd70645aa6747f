"""Loaders made of loaders, and what preparing leaves alone."""

import multiprocessing
import warnings

import pytest
import torch
from forked_ranks import alone, batches, flat, on_ranks
from lightning.pytorch.utilities import CombinedLoader
from torch.utils.data import DataLoader, DistributedSampler, get_worker_info

from traind import set_epoch
from traind.torch import ArrayLoader, prepare_data_loader

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # about pkg_resources
    from torchtnt.utils.data.iterators import AllDatasetBatches
    from torchtnt.utils.data.multi_dataloader import MultiDataLoader


def nested(leaf):
    """A MultiDataLoader of a loader and a CombinedLoader, which holds a list and another one."""
    inner = MultiDataLoader({"d": leaf()}, AllDatasetBatches())
    combined = CombinedLoader({"b": leaf(), "list": [leaf(), inner]})
    return MultiDataLoader({"a": leaf(), "combined": combined}, AllDatasetBatches())


def orders_of_children(loader):
    steps = []
    for step in loader:
        combined = step["combined"][0]
        children = step["a"], combined["b"], combined["list"][0], combined["list"][1]["d"]
        steps.append(batches(children))
    return [flat(child) for child in zip(*steps, strict=True)]


def test_every_child_of_a_prepared_multi_loader_is_split_and_reshuffled():
    def work(rank):
        original = nested(lambda: DataLoader(range(24), 4, shuffle=True))
        loader = prepare_data_loader(original)
        assert type(loader) is MultiDataLoader
        assert type(original.individual_dataloaders["a"]) is DataLoader
        assert prepare_data_loader(loader) is loader
        epochs = [orders_of_children(loader) for _ in range(3)]
        set_epoch(loader, 1)
        assert orders_of_children(loader) == epochs[1]
        return epochs

    rank0, rank1 = on_ranks(2, work)
    for child in range(4):
        orders = [(*rank0[epoch][child], *rank1[epoch][child]) for epoch in range(3)]
        assert len(set(orders)) == 3
        assert all(sorted(order) == list(range(24)) for order in orders)


def test_set_epoch_reaches_the_samplers_of_an_unprepared_multi_loader():
    loader = nested(lambda: DataLoader(range(24), 4, sampler=DistributedSampler(range(24), 2, 0)))
    first = orders_of_children(loader)
    assert orders_of_children(loader) == first
    set_epoch([loader], 1)
    assert all(old != new for old, new in zip(first, orders_of_children(loader), strict=True))


def test_dicts_and_lists_come_back_in_their_shape():
    def work(rank):
        arrays = ArrayLoader(torch.arange(8), global_batch_size=4)
        loaders = {"train": (DataLoader(range(8), 2), [arrays]), "test": None}
        prepared = prepare_data_loader(loaders)
        assert prepared == {"train": (prepared["train"][0], [arrays]), "test": None}
        set_epoch(prepared, 5)
        return len(prepared["train"][0]), prepared["train"][0].epoch, arrays.epoch

    assert on_ranks(2, work) == [(2, 5, 5)] * 2


def test_what_cannot_be_seen_into_is_named_in_a_warning():
    def work():
        loaders = {"mix": [zip(DataLoader(range(4)), range(4), strict=True)]}
        with pytest.warns(UserWarning, match=r"prepare_data_loader .* loader\['mix'\]\[0\] \(zip"):
            assert prepare_data_loader(loaders) is loaders
        with pytest.warns(UserWarning, match=r"set_epoch cannot see into loader\['mix'\]\[0\]"):
            set_epoch(loaders, 1)

    alone(work)


def test_preparing_a_loader_twice_changes_nothing():
    def work(rank):
        once = prepare_data_loader(DataLoader(range(100), 5))
        assert prepare_data_loader(once) is once
        with pytest.raises(ValueError, match="already prepared for training"):
            prepare_data_loader(once, evaluation=True)
        return len(once), list(prepare_data_loader(DataLoader(range(4), batch_size=None)))

    assert on_ranks(2, work) == [(10, [0, 2]), (10, [1, 3])]


def test_the_users_settings_and_subclass_are_kept():
    class Tagging(DataLoader):
        def __iter__(self):
            return (("tag", batch) for batch in super().__iter__())

    def mark_process(process):
        get_worker_info().dataset.append("marked")

    def collate(samples):
        return samples, len(get_worker_info().dataset)

    def work():
        settings = {
            "batch_size": 2,
            "num_workers": 1,
            "collate_fn": collate,
            "worker_init_fn": mark_process,
            "prefetch_factor": 3,
            "persistent_workers": True,
            "timeout": 60,
            "generator": torch.Generator(),
        }
        loader = prepare_data_loader(Tagging([0, 1], **settings))
        assert isinstance(loader, DataLoader)
        assert {name: getattr(loader, name) for name in settings} == settings
        assert list(loader) == list(loader) == [("tag", ([0, 1], 3))]
        assert len(multiprocessing.active_children()) == 1
        del loader
        assert multiprocessing.active_children() == []

        changed_later = prepare_data_loader(DataLoader([1, 2], 2))
        changed_later.collate_fn = sum
        assert list(changed_later) == [3]

    alone(work)
