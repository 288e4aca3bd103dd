"""Optimisers that know a binary layer's latent weights from any other parameter."""

from signbit.nn.latent import glorot_scale
from signbit.optim.optimizers import Adam, Bop, Muon, ShiftAdaMax

__all__ = ["Adam", "Bop", "Muon", "ShiftAdaMax", "glorot_scale"]
