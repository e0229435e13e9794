"""Sharing work among the processes that `accelerate launch` or `torchrun` started."""

import atexit
import os
from collections.abc import Callable, Sequence
from datetime import timedelta

import torch
from accelerate import PartialState
from accelerate.state import AcceleratorState
from accelerate.utils import gather_object

from vlkit.errors import DataError, VlkitError
from vlkit.runtime.hardware import choose_device
from vlkit.runtime.launcher import launched_processes
from vlkit.storage import explain_with_path

# The others wait while one process imports features or calibrates, which can take hours. torch
# gives up after ten minutes on GPUs. If one process dies, the launcher ends the rest at once.
_PATIENCE = timedelta(days=7)
_SHARDING = {
    "ACCELERATE_USE_FSDP": "FSDP",
    "ACCELERATE_USE_DEEPSPEED": "DeepSpeed",
    "ACCELERATE_USE_MEGATRON_LM": "Megatron-LM",
    "ACCELERATE_USE_PARALLELISM_CONFIG": "a parallelism config",
}


def join_processes(device: str | None) -> torch.device:
    """Join the launcher's group, if there is one, and return this process's device."""
    chosen = choose_device(device)
    AcceleratorState._reset_state(True)  # or an earlier run in this process would fix the settings
    if chosen.index:
        torch.accelerator.set_device_index(chosen.index)
    state = PartialState(cpu=chosen.type == "cpu", timeout=_PATIENCE)
    if state.num_processes < (launched := launched_processes()):  # each would do the whole job
        raise DataError(
            f"WORLD_SIZE is {launched}, but that many processes could not join on {chosen}; "
            "unset it, or launch with torchrun and --device cpu or cuda"
        )
    if state.num_processes > 1:
        atexit.register(state.destroy_process_group)  # or its threads abort the exit
    return choose_device(state.device)


def refuse_sharding() -> None:
    """The loop averages, validates and saves whole weights, in every process."""
    for variable, name in _SHARDING.items():
        if os.environ.get(variable, "").lower() == "true":
            raise DataError(
                f"the launcher asks for {name}, but vlkit trains a whole model in each process; "
                "launch with torchrun, or with distributed_type MULTI_GPU"
            )


def from_main_process[Result](work: Callable[[], Result]) -> Result:
    """The main process works once all have come this far, and all get its result or its error."""
    state = PartialState()
    if state.num_processes == 1:
        return work()
    gather_object([None])
    result, cause = None, None
    try:
        result = work() if state.is_main_process else None
    except VlkitError as error:
        cause = str(error)
    except OSError as error:
        cause = explain_with_path(error)
    shared, cause = gather_object([(result, cause)])[0]
    if cause is not None:
        raise DataError(cause)
    return shared


def own_share[Item](items: Sequence[Item]) -> Sequence[Item]:
    """This process's part. Items are dealt out in turn, since easy ones tend to lie together."""
    state = PartialState()
    return items[state.process_index :: state.num_processes]


def map_across_processes[Item, Result](
    work: Callable[[Sequence[Item]], list[Result]], items: Sequence[Item], batch_size: int
) -> list[Result]:
    """Split `items` over the processes, and give each process all the results in order."""
    state = PartialState()
    start, end = (
        len(items) * index // state.num_processes
        for index in (state.process_index, state.process_index + 1)
    )
    own = items[start:end]
    batches = (own[start : start + batch_size] for start in range(0, len(own), batch_size))
    return list(gather_object([result for batch in batches for result in work(batch)]))


def sharing_the_work[Item](
    embed: Callable[[Sequence[Item]], torch.Tensor],
) -> Callable[[Sequence[Item]], torch.Tensor]:
    """The same function, for all processes to call together."""
    return lambda items: torch.cat(map_across_processes(lambda own: [embed(own)], items, 1024))
