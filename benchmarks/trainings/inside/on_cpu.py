"""What lets unedited GPU training scripts run on a CPU, offline, for a few steps. It is the same on both sides."""

from __future__ import annotations

import os
import sys
from contextlib import nullcontext
from itertools import islice
from types import ModuleType, SimpleNamespace
from typing import Any, Callable


def nothing(*args: Any, **kwargs: Any) -> None:
    pass


def use_gloo(torch: ModuleType) -> None:
    init_group = torch.distributed.init_process_group
    parallel = torch.nn.parallel.DistributedDataParallel
    init_parallel = parallel.__init__

    def without_devices(self: Any, module: Any, device_ids: Any = None, **options: Any) -> None:
        init_parallel(self, module, **options)

    torch.distributed.init_process_group = lambda backend=None, **options: init_group("gloo", **options)
    parallel.__init__ = without_devices
    torch.cuda.set_device = nothing


def shorten_epochs(data: ModuleType) -> None:
    """End an epoch after its first few samples, which are still drawn from the whole dataset."""
    if limit := int(os.environ.get("TRAININGS_EPOCH_SAMPLES", 0)):
        for sampler in (data.RandomSampler, data.DistributedSampler):
            sampler.__iter__ = lambda self, whole=sampler.__iter__: islice(whole(self), limit)
            sampler.__len__ = lambda self, whole=sampler.__len__: min(whole(self), limit)


def pass_gpu_checks(launcher: ModuleType) -> None:
    """Only the launcher may believe that there are GPUs."""
    cuda = SimpleNamespace(is_available=lambda: True, device_count=lambda: 2, set_device=nothing)
    launcher.torch = SimpleNamespace(cuda=cuda)


def skip_pretrained_weights(resnet: ModuleType) -> None:
    build = resnet._resnet
    resnet._resnet = lambda block, layers, weights, *args, **kwargs: build(block, layers, None, *args, **kwargs)


def map_cuda_to_cpu(_: ModuleType) -> None:
    """For projects that name the device in their code. Only for them, since TorchScript rejects these wrappers."""
    import torch

    def device(value: Any) -> Any:
        return "cpu" if isinstance(value, str) and value.startswith("cuda") else value

    def mapped(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args, **kwargs: function(*map(device, args), **{k: device(v) for k, v in kwargs.items()})

    torch.tensor, torch.empty, torch.load = mapped(torch.tensor), mapped(torch.empty), mapped(torch.load)
    torch.Tensor.to, torch.nn.Module.to = mapped(torch.Tensor.to), mapped(torch.nn.Module.to)
    torch.Tensor.cuda = lambda self, *args, **kwargs: self
    torch.Tensor.record_stream = torch.cuda.Stream = nothing
    torch.cuda.FloatTensor = torch.FloatTensor
    torch.cuda.stream = nullcontext
    torch.cuda.current_stream = lambda: SimpleNamespace(wait_stream=nothing)
    torch.cuda.max_memory_allocated = lambda: 0


def seed_and_map_cuda(module: ModuleType) -> None:
    """torchvision's reference script takes no seed."""
    sys.modules["torch"].manual_seed(1)
    map_cuda_to_cpu(module)


def use_pytorch_attention(attention: ModuleType) -> None:
    def apply(value: Any, shapes: Any, starts: Any, locations: Any, weights: Any, step: int) -> Any:
        return attention.ms_deform_attn_core_pytorch(value, shapes, locations, weights)

    attention._MSDeformAttnFunction = SimpleNamespace(apply=apply)


sys.modules["adet._C"] = ModuleType("adet._C")  # DeepSolo's CUDA kernel

HOOKS = {
    "torch": use_gloo,
    "torch.utils.data": shorten_epochs,
    "torchvision.models.resnet": skip_pretrained_weights,
    "detectron2.engine.launch": pass_gpu_checks,
    "yolox.core.launch": pass_gpu_checks,
    "yolox.core": map_cuda_to_cpu,
    "util.misc": map_cuda_to_cpu,  # DETR's
    "group_by_aspect_ratio": seed_and_map_cuda,
    "adet.layers.ms_deform_attn": use_pytorch_attention,
}
