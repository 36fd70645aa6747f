"""Progress marks from a model that ranks train together.

A training step passes: forward begun, forward done, backward begun, waiting for the other ranks'
gradients, and backward done. Evaluation makes no marks, since ranks may do different amounts.
"""

from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from .._progress import COMPUTING, WAITING_FOR_RANKS, is_watched, mark


def mark_steps(model: nn.Module) -> None:
    if is_watched() and _before_forward not in model._forward_pre_hooks.values():
        model.register_forward_pre_hook(_before_forward, prepend=True)  # FSDP's own hook waits
        model.register_forward_hook(_after_forward)


def _is_training_step(model: nn.Module) -> bool:
    return not torch.compiler.is_compiling() and model.training and torch.is_grad_enabled()


def _before_forward(model: nn.Module, _inputs: Any) -> None:
    if _is_training_step(model):
        mark(COMPUTING)


def _after_forward(model: nn.Module, _inputs: Any, output: Any) -> None:
    if _is_training_step(model):
        mark(COMPUTING)
        leaves = tree_leaves(output)
        if results := [each for each in leaves if isinstance(each, torch.Tensor) and each.grad_fn]:
            torch.autograd.graph.register_multi_grad_hook(results, _before_backward, mode="any")


def _at_end_of_backward(callback: Any) -> None:
    torch.autograd.Variable._execution_engine.queue_callback(callback)


def _before_backward(_gradient: Any) -> None:
    mark(COMPUTING)
    _at_end_of_backward(_before_waiting)  # queued ahead of DDP's wait for the other ranks


def _before_waiting() -> None:
    mark(WAITING_FOR_RANKS)
    _at_end_of_backward(lambda: mark(COMPUTING))  # and this one behind it
