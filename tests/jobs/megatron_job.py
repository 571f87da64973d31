"""Training steps of Megatron-Core's GPT."""

import torch
import torch.distributed as dist

# Megatron-Core 0.16 looks this up as it is imported, and PyTorch 2.16 has none.
if not hasattr(torch.jit, "script"):
    torch.jit.script = torch.compile

from megatron.core import parallel_state
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.models.gpt.gpt_model import GPTModel
from megatron.core.pipeline_parallel.schedules import get_forward_backward_func
from megatron.core.tensor_parallel.random import model_parallel_cuda_manual_seed
from megatron.core.transformer.transformer_config import TransformerConfig


def make_training_step(device, width):
    """A small model in the interleaved pipeline, whose transfers overlap with computation.

    Returns a function that trains for one step, and this rank's parameters."""
    rank, size = dist.get_rank(), dist.get_world_size()
    chunks, length, rows, words = 2, 64, 4, 128
    shape = {"pipeline_model_parallel_size": size, "virtual_pipeline_model_parallel_size": chunks}
    parallel_state.initialize_model_parallel(**shape)
    torch.manual_seed(rank)
    model_parallel_cuda_manual_seed(0)
    config = TransformerConfig(
        num_layers=chunks * size,
        hidden_size=width,
        num_attention_heads=4,
        use_cpu_initialization=True,
        pipeline_dtype=torch.float32,
        overlap_p2p_comm=True,
        batch_p2p_comm=False,
        hidden_dropout=0,
        attention_dropout=0,
        **shape,
    )
    model = [
        GPTModel(
            config,
            get_gpt_layer_local_spec(),
            vocab_size=words,
            max_sequence_length=length,
            pre_process=(rank, chunk) == (0, 0),
            post_process=(rank, chunk) == (size - 1, chunks - 1),
            vp_stage=chunk,
        ).to(device)
        for chunk in range(chunks)
    ]
    positions = torch.arange(length, device=device).repeat(rows, 1)
    future = torch.ones(1, 1, length, length, dtype=torch.bool, device=device).triu(1)

    def forward(_data, chunk):
        output = chunk(positions, positions, future, labels=positions + 1)
        return output, lambda losses: (losses.mean(), {})

    parameters = [parameter for chunk in model for parameter in chunk.parameters()]
    optimizer = torch.optim.SGD(parameters, lr=0.01)

    def step():
        optimizer.zero_grad()
        get_forward_backward_func()(
            forward_step_func=forward,
            data_iterator=[None] * chunks,
            model=model,
            num_microbatches=2 * size,
            seq_length=length,
            micro_batch_size=rows,
        )
        optimizer.step()

    return step, parameters


def make_data_parallel_step(device):
    """A model of 470 million parameters, on 4,096 tokens. Returns a function that trains it."""
    length, rows, words = 1024, 4, 16384
    parallel_state.initialize_model_parallel()
    model_parallel_cuda_manual_seed(0)
    config = TransformerConfig(
        num_layers=8,
        hidden_size=2048,
        num_attention_heads=16,
        bf16=True,
        params_dtype=torch.bfloat16,
        hidden_dropout=0,
        attention_dropout=0,
    )
    model = GPTModel(
        config, get_gpt_layer_local_spec(), vocab_size=words, max_sequence_length=length
    )
    model = torch.nn.parallel.DistributedDataParallel(model.to(device, torch.bfloat16))
    positions = torch.arange(length, device=device).repeat(rows, 1)
    future = torch.ones(1, 1, length, length, dtype=torch.bool, device=device).triu(1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0)  # the same work in each step

    def step():
        optimizer.zero_grad()
        model(positions, positions, future, labels=positions + 1).mean().backward()
        optimizer.step()

    return step
