"""Put a model on the primary and wrap it, once."""

import gc
import itertools
import warnings
import weakref
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ._devices import get_devices
from ._group import exchange, join_group
from ._marks import mark_steps

_STRATEGIES = ("ddp", "fsdp", "dp", None)
_NAMES_SHOWN = 5


class _Tracked(NamedTuple):
    serial: int  # the same on every rank
    trainable: list[int]


_ddp_models = weakref.WeakKeyDictionary[DistributedDataParallel, _Tracked]()
_models_tracked = 0


def prepare_model(
    model: nn.Module,
    move_to_device: bool | torch.device | str = True,
    parallel_strategy: str | None = "ddp",
    parallel_strategy_kwargs: dict[str, Any] | None = None,
) -> nn.Module:
    """Put every parameter and buffer on the primary, and wrap the model to train as one.

    `parallel_strategy` is "ddp", "fsdp" (torch's `fully_shard`), "dp" (each batch is spread over
    the primary and its peers, under DDP if there are several workers) or None (only move).
    `parallel_strategy_kwargs` go to that wrapper. A model that is already wrapped stays as it is.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"prepare_model takes a torch.nn.Module, not {type(model).__name__}")
    if parallel_strategy not in _STRATEGIES:
        raise ValueError(f"parallel_strategy is {parallel_strategy!r}; use one of {_STRATEGIES}")
    _, world_size = join_group()
    options = dict(parallel_strategy_kwargs or {})
    devices = get_devices()
    if not isinstance(move_to_device, bool):
        chosen = torch.device(move_to_device)
        if chosen != torch.device(devices[0].type):  # a bare "cuda" means the primary
            devices = [chosen, *(d for d in devices if d != chosen and d.type == chosen.type)]

    outermost = getattr(model, "_orig_mod", model)  # see through torch.compile
    if isinstance(outermost, DistributedDataParallel):
        _track(outermost)
        return model
    if _is_sharded(outermost):
        mark_steps(outermost)
        return model
    if parallel_strategy == "fsdp" and world_size > 1:
        return _shard(model, devices[0], options)

    if move_to_device:
        _gather_on(model, devices[0])
    elif parallel_strategy is not None and "device_ids" not in options:
        _refuse_split(model)
    if parallel_strategy is None:
        return model
    if _earlier_wrapper(model) is not None:
        gc.collect()  # so that all ranks agree on whether the script still holds it
        if (earlier := _earlier_wrapper(model)) is not None:
            return earlier

    spread = isinstance(outermost, nn.DataParallel)
    if parallel_strategy == "dp":
        if not spread and len(devices) > 1:
            model, spread = _spread(model, devices, options), True
        options = {}
    if world_size == 1:
        return model
    if not _trainable(model):
        raise ValueError(
            "no parameter of the model requires a gradient, so there is nothing to train as one; "
            "pass parallel_strategy=None to move a frozen model without wrapping it"
        )
    home = next(model.parameters(), torch.empty(0)).device
    if home.type == "cuda" and not spread:
        options.setdefault("device_ids", [home.index])
    wrapper = DistributedDataParallel(model, **options)
    _track(wrapper)
    return wrapper


def _track(wrapper: DistributedDataParallel) -> None:
    global _models_tracked
    if wrapper not in _ddp_models:
        _models_tracked += 1
        _ddp_models[wrapper] = _Tracked(_models_tracked, _trainable(wrapper))
        wrapper.register_forward_hook(_no_broadcast_after_evaluating)
        mark_steps(wrapper)


def _no_broadcast_after_evaluating(wrapper: Any, _inputs: Any, _output: Any) -> None:
    """Without no_grad(), DDP takes an evaluation for training, and broadcasts again."""
    if not wrapper.training:
        wrapper.require_forward_param_sync = False


def _trainable(model: nn.Module) -> list[int]:
    return [id(parameter) for parameter in model.parameters() if parameter.requires_grad]


def _earlier_wrapper(model: nn.Module) -> nn.Module | None:
    """A second DDP around the same parameters would reduce every gradient twice."""
    for wrapper, tracked in _ddp_models.items():
        inner = wrapper.module
        wraps = inner is model or (isinstance(inner, nn.DataParallel) and inner.module is model)
        if wraps and tracked.trainable == _trainable(model):
            return wrapper
    return None


def _is_sharded(model: nn.Module) -> bool:
    # By name, since importing FSDP takes most of a second.
    wrappers = ("FSDPModule", "FullyShardedDataParallel")
    return any(kind.__name__ in wrappers for kind in type(model).__mro__)


def _shard(model: nn.Module, primary: torch.device, options: dict[str, Any]) -> nn.Module:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    if "mesh" not in options:
        options["mesh"] = init_device_mesh(primary.type, (torch.distributed.get_world_size(),))
        _copy_from_rank_zero(model, primary)
    fully_shard(model, **options)
    mark_steps(model)
    return model


@torch.no_grad()
def _copy_from_rank_zero(model: nn.Module, primary: torch.device) -> None:
    """Start from rank 0's weights as DDP does, with one whole tensor on the GPU at a time."""
    for tensor in itertools.chain(model.parameters(), model.buffers()):
        if type(tensor) in (torch.Tensor, nn.Parameter) and not tensor.is_meta:
            shared = tensor.detach().to(primary).contiguous()
            torch.distributed.broadcast(shared, src=0)
            tensor.copy_(shared)


def _spread(model: nn.Module, devices: list[torch.device], options: dict[str, Any]) -> nn.Module:
    if devices[0].type == "cuda":
        return nn.DataParallel(model, **{"device_ids": [d.index for d in devices], **options})
    # Simulated GPUs: the wrapper passes calls through, and gives state_dict() the keys that it
    # will have on real ones. Where torch sees a real GPU, the wrapper would take that instead.
    return model if torch.cuda.is_available() else nn.DataParallel(model, **options)


def _names_by_device(model: nn.Module) -> dict[torch.device, list[str]]:
    names: dict[torch.device, list[str]] = {}
    for name, tensor in itertools.chain(model.named_parameters(), model.named_buffers()):
        names.setdefault(tensor.device, []).append(name)
    return names


def _describe(names_by_device: dict[torch.device, list[str]]) -> str:
    parts = []
    for device, names in names_by_device.items():
        more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
        parts.append(f"{', '.join(names[:_NAMES_SHOWN])}{more} on {device}")
    return "; ".join(parts)


def _gather_on(model: nn.Module, primary: torch.device) -> None:
    names = _names_by_device(model)
    if torch.device("meta") in names and primary.type != "meta":
        raise ValueError(
            f"cannot move the model to {primary}, as tensors on meta hold no values: "
            f"{_describe(names)}; load them, or call to_empty(), before prepare_model"
        )
    if len(names) > 1:
        warnings.warn(
            f"the model was split over devices, and is now all on {primary}: {_describe(names)}",
            stacklevel=3,
        )
    model.to(primary)


def _refuse_split(model: nn.Module) -> None:
    if len(names := _names_by_device(model)) > 1:
        raise ValueError(
            f"the model is split over devices: {_describe(names)}; pass move_to_device=True, or "
            'if the split is meant, parallel_strategy_kwargs={"device_ids": None}'
        )


def allow_uneven_forwards() -> None:
    """Let ranks evaluate different numbers of batches. All ranks call it.

    DDP broadcasts its buffers in the first forward after training, which a rank with no batch
    would miss. So that broadcast is made here instead.
    """
    if _models_tracked == 0 or not torch.distributed.is_initialized():
        return
    live = {tracked.serial: model for model, tracked in _ddp_models.items()}
    # A model that the script has dropped is collected at a different time on each rank.
    for serial in sorted(set(live).intersection(*exchange("their models", list(live)))):
        model: Any = live[serial]
        if model.broadcast_buffers and model.modules_buffers:
            model._sync_buffers()
        model.require_forward_param_sync = False
