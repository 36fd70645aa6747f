"""prepare_model, and evaluation of a model that it wrapped."""

import copy

import pytest
import torch
import torch.distributed as dist
from forked_ranks import alone, on_ranks, simulated_gpus
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.distributed.fsdp import FSDPModule
from torch.nn.parallel import DistributedDataParallel
from torch.optim.swa_utils import AveragedModel
from torch.utils.data import DataLoader

from traind.torch import _model, get_device, prepare_data_loader, prepare_model

X = torch.linspace(-1, 1, 32).reshape(16, 2).cos()
Y = X @ torch.tensor([[2.0], [-1.0]]) + 0.5
SAMPLES = list(zip(X, Y, strict=True))


def small_model(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 1))


def train(model, loader):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for x, y in loader:
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x), y).backward()
        optimizer.step()


def layers(model, kind):
    return sum(isinstance(module, kind) for module in model.modules())


@pytest.mark.parametrize(
    ("strategy", "wrapper"),
    [("ddp", DistributedDataParallel), ("fsdp", FSDPModule), ("dp", nn.DataParallel)],
)
def test_two_workers_train_the_model_that_one_would(strategy, wrapper):
    def predictions(rank, batch_size):
        raw = small_model(seed=rank)
        model = prepare_model(raw, parallel_strategy=strategy)
        assert prepare_model(model, parallel_strategy=strategy) is model
        assert prepare_model(model) is model
        train(model, prepare_data_loader(DataLoader(SAMPLES, batch_size, shuffle=True)))
        if dist.get_world_size() > 1:
            assert prepare_model(raw, parallel_strategy=strategy) is model
            assert layers(model, wrapper) == 1
        return model(X).flatten().tolist()

    expected = alone(lambda: predictions(0, 8))
    assert expected != pytest.approx(small_model()(X).flatten().tolist(), abs=1e-2)
    for got in on_ranks(2, lambda rank: predictions(rank, 4), **simulated_gpus(2)):
        assert got == pytest.approx(expected, abs=1e-5)


def test_lone_worker_gets_its_model_back_and_bad_arguments_are_named():
    def work():
        model = small_model()
        assert prepare_model(model) is prepare_model(model, parallel_strategy="dp") is model
        with pytest.raises(ValueError, match="parallel_strategy is 'zero'"):
            prepare_model(model, parallel_strategy="zero")
        with pytest.raises(TypeError, match="not DataLoader"):
            prepare_model(DataLoader([]))

    alone(work)


def test_frozen_model_is_moved_only_when_told_not_to_wrap():
    def work(rank):
        teacher = small_model().requires_grad_(False)
        with pytest.raises(ValueError, match="parallel_strategy=None"):
            prepare_model(teacher)
        assert prepare_model(teacher, parallel_strategy=None) is teacher

    on_ranks(2, work)


def test_wrapper_options_are_passed_on():
    def work(rank):
        options = {"find_unused_parameters": True}
        return prepare_model(small_model(), parallel_strategy_kwargs=options).find_unused_parameters

    assert on_ranks(2, work) == [True, True]


@pytest.mark.parametrize("gradients", [False, True], ids=["no_grad", "gradients left on"])
def test_evaluation_counts_each_sample_once_though_steps_differ(gradients):
    def work(rank):
        model = prepare_model(nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4), nn.Linear(4, 1)))
        training = prepare_data_loader(DataLoader(SAMPLES, 2))
        results = []
        for size in 10, 3, 3:
            train(model.train(), training)
            model.eval()
            loader = DataLoader(SAMPLES[:size], 2, drop_last=True)
            with torch.set_grad_enabled(gradients):
                sizes = [len(model(x)) for x, _ in prepare_data_loader(loader, evaluation=True)]
            count = torch.tensor(sum(sizes))
            dist.all_reduce(count)
            results.append((count.item(), model.module[1].running_mean.tolist()))
        return results

    ranks = on_ranks(4, work)
    assert [count for count, _ in ranks[0]] == [10, 3, 3]
    assert ranks == [ranks[0]] * 4


def test_training_then_evaluating_over_two_gpus_wraps_once():
    def work():
        model = prepare_model(small_model(), parallel_strategy="dp")
        loader = prepare_data_loader(DataLoader(SAMPLES, 4))
        train(model, loader)
        again = prepare_model(model.eval(), parallel_strategy="dp")
        assert again is model and layers(again, nn.DataParallel) == 1
        return sum(len(again(x)) for x, _ in prepare_data_loader(loader))

    assert alone(work, **simulated_gpus(2)) == len(SAMPLES)


def test_lbfgs_under_weight_averaging_trains_over_two_gpus():
    def work():
        model = prepare_model(small_model(), parallel_strategy="dp")
        average = prepare_model(AveragedModel(model), parallel_strategy=None)
        assert {each.device for each in average.parameters()} == {get_device()}
        optimizer = torch.optim.LBFGS(model.parameters(), line_search_fn="strong_wolfe")

        def closure():
            optimizer.zero_grad()
            loss = nn.functional.mse_loss(model(X), Y)
            loss.backward()
            return loss

        before = closure().item()
        for _ in range(3):
            optimizer.step(closure)
            average.update_parameters(model)
        return nn.functional.mse_loss(average(X), Y).item() / before

    assert alone(work, **simulated_gpus(2)) < 0.01


def test_model_split_over_gpus_is_named_and_gathered_on_the_primary():
    """The tensors are torch's fake ones, which have a device and no memory."""

    def work():
        _model.get_devices = lambda: [torch.device("cuda:1"), torch.device("cuda:3")]
        # Module.to swaps fake tensors in place, which their mode's weak references forbid.
        torch.utils.swap_tensors = lambda old, new: vars(old).update(vars(new))
        with FakeTensorMode():
            body, head = nn.Linear(2, 4, device="cuda:1"), nn.Linear(4, 1, device="cuda:3")
            model = nn.ModuleDict({"body": body, "head": head})
            with pytest.raises(ValueError, match=r"head\.weight, head\.bias on cuda:3"):
                prepare_model(model, move_to_device=False)
            with pytest.warns(UserWarning, match=r"all on cuda:1.*head\.bias on cuda:3"):
                prepare_model(model)
            return {str(parameter.device) for parameter in model.parameters()}

    assert alone(work) == {"cuda:1"}


def test_parameters_without_values_are_named():
    def work():
        model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2, device="meta"))
        with pytest.raises(ValueError, match=r"1\.weight, 1\.bias on meta"):
            prepare_model(model)

    alone(work)


def test_prepared_model_can_be_copied_and_its_own_ddp_is_kept():
    def work(rank):
        prepare_data_loader(DataLoader(SAMPLES))
        own = DistributedDataParallel(small_model())
        assert prepare_model(own) is own
        return layers(copy.deepcopy(own), DistributedDataParallel)

    assert on_ranks(2, work) == [1, 1]
