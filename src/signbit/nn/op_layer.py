"""The base of the layers that freeze to one op, which they name themselves."""

import torch

from signbit.graph import ops


class OpLayer(torch.nn.Module):
    """Freezing takes its `op` and its `name`, and does not look at what `forward` calls."""

    name: str

    def op(self) -> ops.Op:
        """What evaluation computes with the present parameters."""
        raise NotImplementedError
