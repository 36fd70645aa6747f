"""Which items each rank gets from a prepared DataLoader over a dataset that is a stream."""

import itertools
import random

import numpy as np
import pytest
import torch
from forked_ranks import alone, batches, flat, on_ranks, simulated_gpus
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info

from traind.torch import get_device, get_devices, prepare_data_loader


class Counting(IterableDataset):
    def __init__(self, size, start=0, step=1):
        self.size, self.start, self.step = size, start, step

    def __iter__(self):
        return iter(range(self.start, self.size, self.step))


class Shuffling(Counting):
    def __iter__(self):
        yield from random.sample(range(self.size), self.size)


class SplitByProcess(Counting):
    def __iter__(self):
        info = get_worker_info()
        return itertools.islice(super().__iter__(), info.id, None, info.num_workers)


class IndexedWithNoLength(Dataset):
    def __getitem__(self, index):
        return range(10)[index]


def split_in_init(process):
    dataset = get_worker_info().dataset
    dataset.start, dataset.step = process, 2


@pytest.mark.parametrize(
    ("dataset", "settings"),
    [
        (Counting(100), {"num_workers": 0}),
        (Counting(100), {"num_workers": 2}),
        (Shuffling(100), {"num_workers": 2, "persistent_workers": True}),
        (SplitByProcess(100), {"num_workers": 2}),
        (Counting(100), {"num_workers": 2, "worker_init_fn": split_in_init}),
    ],
    ids=["in process", "copies", "shuffling", "split by process", "split by worker_init_fn"],
)
def test_each_item_comes_once_overall_in_equal_steps(dataset, settings):
    def work(rank):
        random.seed(rank)
        loader = prepare_data_loader(DataLoader(dataset, 4, **settings))
        return batches(loader), batches(loader)

    epochs = list(zip(*on_ranks(2, work), strict=True))
    for rank0, rank1 in epochs:
        assert len(rank0) == len(rank1)
        assert sorted(flat(rank0 + rank1)) == list(range(100))
    assert (epochs[0] != epochs[1]) == isinstance(dataset, Shuffling)


def test_stream_that_splits_itself_by_rank_is_not_split_again():
    def work(rank):
        loader = DataLoader(Counting(100, rank, 2), 5, num_workers=2)
        with pytest.warns(UserWarning, match="different items on each rank"):
            found = prepare_data_loader(loader)
        told = prepare_data_loader(DataLoader(Counting(100, rank, 2), 5), add_dist_sampler=False)
        return flat(batches(found)), flat(batches(told))

    for shares in zip(*on_ranks(2, work), strict=True):
        assert sorted(flat(shares)) == list(range(100))


def test_stream_that_cannot_start_twice_loses_nothing():
    class Once(IterableDataset):
        def __init__(self):
            self.items = iter(range(50))

        def __iter__(self):
            return self.items

    shares = on_ranks(2, lambda rank: batches(prepare_data_loader(DataLoader(Once(), 5))))
    assert sorted(flat(flat(shares))) == list(range(50))


def test_random_items_differ_between_ranks_processes_and_epochs():
    class Noise(IterableDataset):
        def __iter__(self):
            return (np.random.rand() for _ in range(4))

    def work(rank):
        loader = prepare_data_loader(DataLoader(Noise(), num_workers=2))
        return flat(batches(loader) + batches(loader))

    draws = flat(on_ranks(2, work))
    assert len(set(draws)) == 8
    assert flat(on_ranks(2, work)) == draws


def test_stream_resumes_at_another_world_size():
    def before(rank):
        loader = prepare_data_loader(DataLoader(Shuffling(48), 4, num_workers=2))
        loader.set_epoch(3)
        return batches(itertools.islice(loader, 3)), loader.state_dict()

    taken, states = zip(*on_ranks(2, before), strict=True)

    def after(rank):
        loader = prepare_data_loader(DataLoader(Shuffling(48), 4))
        loader.load_state_dict(states[0])
        steps = [(batch.tolist(), loader.state_dict()["epoch"]) for batch in loader]
        assert [epoch for _, epoch in steps] == [3, 4]
        return [batch for batch, _ in steps]

    assert sorted(flat(flat(taken) + flat(on_ranks(3, after)))) == list(range(48))


def test_stream_that_splits_itself_resumes_only_in_the_same_shape():
    def work():
        def make(processes):
            return prepare_data_loader(DataLoader(SplitByProcess(20), 2, num_workers=processes))

        first, second = make(2), make(2)
        taken = batches(itertools.islice(first, 3))
        second.load_state_dict(first.state_dict())
        assert sorted(flat(taken + batches(second))) == list(range(20))
        with pytest.raises(ValueError, match="cannot resume inside epoch 0"):
            make(1).load_state_dict(first.state_dict())

    alone(work)


def test_stream_with_a_length_is_padded_in_training_and_exact_in_evaluation():
    class Sized(Counting):
        def __len__(self):
            return self.size

    def work(rank):
        training = prepare_data_loader(DataLoader(Sized(9), 2))
        evaluating = prepare_data_loader(DataLoader(Sized(9), 2), evaluation=True)
        paddings = [training.padding for _ in training]
        return len(training), paddings, len(evaluating), flat(batches(evaluating))

    assert on_ranks(2, work) == [
        (3, [0, 0, 0], 3, [0, 1, 4, 5, 8]),
        (3, [0, 0, 1], 2, [2, 3, 6, 7]),
    ]


def test_one_worker_with_two_gpus_loads_datasets_with_and_without_a_length():
    def work():
        assert len(get_devices()) == 2
        assert get_device() == torch.device("cpu")
        for dataset in range(10), Counting(10), IndexedWithNoLength():
            loader = prepare_data_loader(DataLoader(dataset, 4))
            assert batches(loader) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
        with pytest.raises(TypeError, match="len"):
            len(loader)

    alone(work, **simulated_gpus(2))
