"""The base class of torch modules whose weights are stored in checkpoints."""

from typing import Any, Self

import torch
from torch import nn

from voicelex.checkpoint.format import Tensors, validate_tensors


class CheckpointModule(nn.Module):
    """A torch module that converts to and from a checkpoint's NumPy arrays.

    The arrays are named by `state_dict()`, so renaming a submodule changes the stored format.
    """

    @classmethod
    def from_tensors(cls, tensors: Tensors, **constructor_arguments: Any) -> Self:
        """Build a frozen float32 module in evaluation mode with the given weights.

        Raises:
            CheckpointError: If the names or shapes of `tensors` do not match the module.
        """
        with torch.random.fork_rng(devices=[]):  # initialization must not advance the caller's generator
            module = cls(**constructor_arguments).float()
        expected_shapes = {name: tensor.shape for name, tensor in module.state_dict().items()}
        validate_tensors(tensors, expected_shapes, "the encoder")
        module.load_state_dict({name: torch.tensor(array) for name, array in tensors.items()})
        return module.eval().requires_grad_(False)

    def to_tensors(self) -> Tensors:
        """Return the state dict as contiguous NumPy arrays."""
        return {name: tensor.cpu().contiguous().numpy() for name, tensor in self.state_dict().items()}

    @property
    def device(self) -> torch.device:
        """The device of the parameters."""
        return next(self.parameters()).device
