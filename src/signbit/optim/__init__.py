"""Optimisers that know a binary layer's latent weights from any other parameter."""

from signbit.optim.optimizers import Adam, Bop, ShiftAdaMax, glorot_scale

__all__ = ["Adam", "Bop", "ShiftAdaMax", "glorot_scale"]
