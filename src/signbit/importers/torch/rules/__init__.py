"""How each torch function and each of our layers becomes ops of the graph."""

import torch

# These fill the table.
from signbit.importers.torch.rules import functions, layout, moves, pointwise, windows  # noqa: F401
from signbit.importers.torch.rules.layers import of_layer
from signbit.importers.torch.rules.table import FUNCTIONS, spellings

__all__ = [
    "FUNCTIONS",
    "READ_FIRST_ONLY",
    "READ_NO_VALUES",
    "SPLITS",
    "UNINITIALIZED",
    "WEIGHTED",
    "of_layer",
]

# These tell nothing of a tensor's values.
READ_NO_VALUES = {
    *spellings("shape", "size", "dim", "ndim", "ndimension", "numel", "nelement", "len"),
    *spellings("dtype", "device", "layout", "is_cuda", "is_cpu", "is_meta", "is_nested"),
    *spellings("is_floating_point", "is_contiguous", "stride", "grad_fn", "repr"),
    *spellings("new_tensor", "new_zeros", "new_ones", "new_full", "new_empty"),
    *spellings("zeros_like", "ones_like", "full_like", "empty_like"),
    *spellings("requires_grad"),
}
# These take only a shape or a type from their second tensor.
READ_FIRST_ONLY = set(spellings("to", "type_as", "view_as", "reshape_as", "expand_as"))
# Each result of these is an activation. Of any other call's, only the first is.
SPLITS = set(spellings(*moves.SPLITS))
# What these give would differ from one recording to the next, so it is set to 0.
UNINITIALIZED = set(spellings("new", "new_empty", "empty_like"))

# In these, the module's name goes to the sums and to no other op.
WEIGHTED = (
    torch.nn.Linear,
    torch.nn.Conv1d,
    torch.nn.Conv2d,
    torch.nn.ConvTranspose1d,
    torch.nn.ConvTranspose2d,
)
