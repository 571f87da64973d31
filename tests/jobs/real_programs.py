"""Short, healthy runs of real training programs. Each prints a hash of what it computed."""

import gc
import os
import time
from collections import Counter

import torch
import torch.distributed as dist
from common import RANK, SCENARIO, SIZE, print_result

DEVICE = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
BACKEND = dist.get_default_backend_for_device(DEVICE)
WIDTH = 256
STEPS = 6


def print_tensors(tensors):
    print_result(b"".join(t.detach().float().cpu().numpy().tobytes() for t in tensors))


def make_model():
    torch.manual_seed(0)
    layers = [layer for _ in range(4) for layer in (torch.nn.Linear(WIDTH, WIDTH), torch.nn.Tanh())]
    return torch.nn.Sequential(*layers).to(DEVICE)


def batches():
    numbers = torch.Generator().manual_seed(RANK)
    return [torch.randn(32, WIDTH, generator=numbers).to(DEVICE) for _ in range(STEPS)]


def train(model):
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    for batch in batches():
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()


def megatron():
    from megatron_job import make_training_step

    step, parameters = make_training_step(DEVICE, WIDTH)
    for _ in range(STEPS):
        step()
    print_tensors(parameters)


def deepspeed():
    """ZeRO-3, with its communication on streams of its own."""
    import deepspeed

    model = make_model()
    zero = {"stage": 3, "overlap_comm": True, "stage3_param_persistence_threshold": 0}
    zero.update(reduce_bucket_size=WIDTH * WIDTH, stage3_prefetch_bucket_size=WIDTH * WIDTH)
    engine, *_ = deepspeed.initialize(
        model=model,
        optimizer=torch.optim.AdamW(model.parameters(), lr=0.01),
        config={"train_micro_batch_size_per_gpu": 32, "zero_optimization": zero},
    )
    for batch in batches():
        engine.backward(engine(batch).square().mean())
        engine.step()
    with deepspeed.zero.GatheredParameters(list(model.parameters())):
        print_tensors(model.parameters())


def lightning():
    import lightning
    from lightning.pytorch.plugins.environments import LightningEnvironment

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layers = make_model()

        def training_step(self, batch):
            loss = self.layers(batch).square().mean()
            self.log("loss", loss, sync_dist=True, batch_size=len(batch))
            return loss

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), lr=0.01)

    module = Module()
    trainer = lightning.Trainer(
        strategy="ddp",
        devices=1,
        num_nodes=SIZE,
        plugins=[LightningEnvironment()],
        max_epochs=2,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(module, torch.utils.data.DataLoader(torch.cat(batches()).cpu(), batch_size=32))
    print_tensors(module.parameters())


def fsdp2():
    from torch.distributed.fsdp import fully_shard

    model = make_model()
    for layer in [*model[::2], model]:
        fully_shard(layer)
    train(model)
    print_tensors(parameter.full_tensor() for parameter in model.parameters())


def compiled():
    """torch.compile puts the all-reduce into a CUDA graph, and replays that."""
    from torch.distributed._functional_collectives import all_reduce

    model = make_model()
    dist.all_reduce(torch.ones(32, WIDTH, device=DEVICE))  # NCCL connects outside the capture

    @torch.compile(mode="reduce-overhead", fullgraph=True)
    def step(batch):
        return all_reduce(model(batch), "sum", dist.group.WORLD) + 1

    with torch.no_grad():
        print_tensors([step(batch).clone() for batch in batches()])
    torch.compiler.reset()  # NCCL keeps a communicator until its graphs have gone
    gc.collect()


def profiler():
    """The profile must hold the same kernels, and none of the shim's driver calls."""
    model = torch.nn.parallel.DistributedDataParallel(make_model())
    train(model)
    with torch.profiler.profile() as profile:
        train(model)
        print_tensors(model.parameters())
    names = Counter(
        event.name
        for event in profile.events()
        if event.device_type.name == DEVICE.type.upper() or event.name.startswith("cuEvent")
    )
    assert any(BACKEND in name for name in names)
    print_result(repr(sorted(names.items())).encode())


def green():
    """The communicator's first calls are on a green context, which is then destroyed."""
    values = batches()[0]
    for _ in range(3):
        context = torch.cuda.GreenContext.create(num_sms=32, device_id=0)
        torch.cuda.synchronize()
        with torch.cuda.stream(context.Stream()):
            for _ in range(4):
                dist.all_reduce(values, dist.ReduceOp.AVG)
            torch.cuda.current_stream().synchronize()
        time.sleep(0.3)  # PyTorch's watchdog must be done with its own events
        del context
        for _ in range(20):
            dist.all_reduce(values, dist.ReduceOp.AVG)
        time.sleep(0.3)
    print_tensors([values])


os.environ.update(LOCAL_RANK="0", NODE_RANK=str(RANK))  # each rank seems to have a host of its own
if SCENARIO != "lightning":
    dist.init_process_group(BACKEND)
globals()[SCENARIO]()
dist.barrier()
dist.destroy_process_group()
