"""Submit a training function from Python, with the traind package.

    python examples/pytorch/torch_trainer.py

It resumes after a failure, and checkpoints at once, inside an epoch, when it is asked to stop.
"""

import tempfile

import torch
from torch import nn

import traind
from traind.torch import ArrayLoader, TorchTrainer, prepare_model


def save(parts, metrics):
    with tempfile.TemporaryDirectory() as directory:
        checkpoint = None
        if traind.get_context().get_world_rank() == 0:
            state = {name: part.state_dict() for name, part in parts.items()}
            torch.save(state, f"{directory}/state.pt")
            checkpoint = traind.Checkpoint.from_directory(directory)
        traind.report(metrics, checkpoint)


def rings(config):
    points = torch.randn(1024, 2, generator=torch.Generator().manual_seed(0))
    loader = ArrayLoader(
        points, (points.norm(dim=1) > 1.2).long(), global_batch_size=64, shuffle=True
    )
    net = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 2))
    model = prepare_model(net)
    optimizer = torch.optim.Adam(model.parameters(), lr=config["lr"])

    parts = {"model": net, "optimizer": optimizer, "loader": loader}
    if checkpoint := traind.get_checkpoint():
        state = torch.load(f"{checkpoint.path}/state.pt", map_location="cpu")
        for name, part in parts.items():
            part.load_state_dict(state[name])

    for epoch in range(loader.epoch, config["epochs"]):
        for x, y in loader:
            loss = nn.functional.cross_entropy(model(x), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if traind.should_stop():
                save(parts, {"epoch": epoch, "loss": loss})
                return
        save(parts, {"epoch": epoch, "loss": loss})


if __name__ == "__main__":
    result = TorchTrainer(
        rings,
        train_loop_config={"lr": 0.02, "epochs": 5},
        scaling_config=traind.ScalingConfig(num_workers=2, use_gpu=torch.cuda.device_count() > 1),
        run_config=traind.RunConfig(
            failure_config=traind.FailureConfig(max_failures=2),
            checkpoint_config=traind.CheckpointConfig(num_to_keep=2),
        ),
    ).fit()
    print(f"{result.metrics}, saved in {result.checkpoint.path}")
