"""Device lists and CUDA placement. No GPU is used: torch.cuda is a double here."""

import concurrent.futures

import pytest
import torch
import torch.distributed as dist
from forked_ranks import alone, on_ranks, simulated_gpus
from torch.utils.data import DataLoader
from torch_cuda import Cuda

from traind import TraindError
from traind.torch import get_device, get_devices, prepare_data_loader

SECOND_OF_TWO_BY_TWO = {"TRAIND_JOB_ID": "1", "TRAIND_DEVICES": "1,3"}


def device_names():
    return str(get_device()), [str(device) for device in get_devices()]


def with_gpus(count, work):
    def run():
        cuda = Cuda.install(count)
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        return work(cuda)

    return run


@pytest.mark.parametrize(
    ("devices", "expected"),
    [
        ("1,3", ("cuda:1", ["cuda:1", "cuda:3"])),
        ("0", ("cuda:0", ["cuda:0"])),
        ("", ("cpu", ["cpu"])),
    ],
)
def test_primary_is_one_device_and_the_list_is_a_list(devices, expected):
    names = with_gpus(4, lambda cuda: device_names())
    assert alone(names, TRAIND_JOB_ID="1", TRAIND_DEVICES=devices) == expected


def test_plain_python_gets_the_cpu_and_each_simulated_gpu_is_the_cpu():
    assert alone(device_names) == ("cpu", ["cpu"])
    assert alone(device_names, **simulated_gpus(3)) == ("cpu", ["cpu"] * 3)


def test_worker_given_gpus_never_falls_back_to_the_cpu():
    def work():
        with pytest.raises(TraindError, match="given cuda:3, but torch can use 0 GPUs"):
            get_device()

    alone(work, **SECOND_OF_TWO_BY_TWO)


def test_process_group_is_started_once_and_the_scripts_own_is_kept():
    def work(rank):
        prepare_data_loader(DataLoader(range(4)))
        group = dist.group.WORLD
        prepare_data_loader(DataLoader(range(4)))
        assert dist.group.WORLD is group
        total = torch.tensor(rank + 1)
        dist.all_reduce(total)
        return total.item()

    def work_with_own_group(rank):
        dist.init_process_group("gloo")
        return work(rank)

    assert on_ranks(1, work) == [1]
    assert on_ranks(2, work) == on_ranks(2, work_with_own_group) == [3, 3]


def test_batches_of_a_new_thread_land_on_the_primary_through_a_side_stream():
    def work(cuda):
        def collate_and_pin(samples):
            cuda.use_current_device()
            return torch.tensor(samples)

        loader = prepare_data_loader(DataLoader(range(6), 2, collate_fn=collate_and_pin))

        def consume():
            return [(batch, batch.tolist(), loader.state_dict()["consumed"]) for batch in loader]

        with concurrent.futures.ThreadPoolExecutor() as pool:
            tensors, values, positions = zip(*pool.submit(consume).result(), strict=True)
        assert values == ([0, 1], [2, 3], [4, 5])
        assert positions == (2, 4, 0)
        assert cuda.contexts == {1}
        for tensor in tensors:
            assert tensor.gpu == torch.device("cuda:1")
            assert tensor.copied_on not in (None, cuda.default_streams[1])
            assert tensor.used_on == [cuda.default_streams[1]]

    alone(with_gpus(4, work), **SECOND_OF_TWO_BY_TWO)


def test_transfer_can_be_direct_or_left_out():
    def work(cuda):
        [direct] = prepare_data_loader(DataLoader(range(2), 2), auto_transfer=False)
        assert (direct.gpu.index, direct.copied_on, direct.tolist()) == (1, None, [0, 1])
        [unmoved] = prepare_data_loader(DataLoader(range(2), 2), move_to_device=False)
        assert not unmoved.is_cuda

    alone(with_gpus(4, work), **SECOND_OF_TWO_BY_TWO)


class FailsInThirdBatch:
    def __len__(self):
        return 10

    def __getitem__(self, index):
        if index == 5:
            raise KeyError("sample 5")
        return index


class StreamFailsInThirdBatch(torch.utils.data.IterableDataset):
    def __iter__(self):
        return map(FailsInThirdBatch().__getitem__, range(10))


@pytest.mark.parametrize("devices", ["1,3", ""], ids=["prefetch to a GPU", "CPU"])
def test_every_good_batch_arrives_before_the_datasets_error(devices):
    def work(cuda):
        for count in 0, 1, 5:
            loader = prepare_data_loader(DataLoader(range(2 * count), 2))
            assert len(list(loader)) == len(loader) == count
        for dataset in FailsInThirdBatch(), StreamFailsInThirdBatch():
            for processes in 0, 2:
                good = []
                with pytest.raises(KeyError, match="sample 5"):
                    for batch in prepare_data_loader(DataLoader(dataset, 2, num_workers=processes)):
                        good.append(batch.tolist())
                assert good == [[0, 1], [2, 3]]

    alone(with_gpus(4, work), TRAIND_JOB_ID="1", TRAIND_DEVICES=devices)
