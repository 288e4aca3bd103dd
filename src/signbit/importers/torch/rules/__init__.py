"""How each torch function and each of our layers becomes ops of the graph."""

import torch

# These fill the table.
from signbit.importers.torch.rules import functions, layout, pointwise, windows  # noqa: F401
from signbit.importers.torch.rules.layers import of_layer
from signbit.importers.torch.rules.table import FUNCTIONS, spellings

__all__ = [
    "ADVICE",
    "FUNCTIONS",
    "MAKE_MASKS",
    "READ_FIRST_ONLY",
    "READ_NO_VALUES",
    "WEIGHTED",
    "of_layer",
]

# These tell nothing of a tensor's values.
READ_NO_VALUES = {
    *spellings("shape", "size", "dim", "ndim", "ndimension", "numel", "nelement", "len"),
    *spellings("dtype", "device", "layout", "is_cuda", "is_cpu", "is_meta", "is_nested"),
    *spellings("is_floating_point", "is_contiguous", "stride", "grad_fn", "repr"),
    *spellings("new_tensor", "new_zeros", "new_ones", "new_full"),
    *spellings("requires_grad"),
}
# These take only a shape or a type from their second tensor.
READ_FIRST_ONLY = set(spellings("to", "type_as", "view_as", "reshape_as"))
# These may give booleans or integers.
MAKE_MASKS = set(spellings("ge", "gt", "le", "lt", "where"))

# In these, the module's name goes to the sums and to no other op.
WEIGHTED = (torch.nn.Linear, torch.nn.Conv1d, torch.nn.Conv2d)

ADVICE = {
    "sign": "It maps 0 to 0, which is no bit. Use signbit.nn.Sign.",
    "data": "Use detach(), whose changes can be followed.",
}
