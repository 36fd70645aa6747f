"""An FSDP2 script for torchrun. It compares its result with one process on the whole batch."""

import copy

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


def train(model, rows):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(4):
        optimizer.zero_grad()
        (model(rows) - rows.sum(dim=1, keepdim=True)).square().mean().backward()
        optimizer.step()


dist.init_process_group("gloo")
rank, world_size = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
rows = torch.randn(16, 4)
model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
alone = copy.deepcopy(model)
fully_shard(model, mesh=init_device_mesh("cpu", (world_size,)))
mine = rows.chunk(world_size)[rank]
train(model, mine)
train(alone, rows)
weights = [parameter.full_tensor() for parameter in model.parameters()]
torch.testing.assert_close(weights, list(alone.parameters()))
total = sum(each.double().sum().item() for each in weights)
print(f"rank {rank} trained on {len(mine)} samples; its weights sum to {total}")
dist.destroy_process_group()
