"""Learning from a teacher."""

from torch import Tensor
from torch.nn import functional


def distillation_loss(scores: Tensor, teacher_scores: Tensor, temperature: float = 1.0) -> Tensor:
    """How far the probabilities of `scores` are from a teacher's (Hinton et al., 2015).

    It is the Kullback-Leibler divergence at a temperature, times the temperature squared, which
    keeps the gradient's size the same at any temperature.
    """
    student, teacher = ((s / temperature).log_softmax(1) for s in (scores, teacher_scores.detach()))
    divergence = functional.kl_div(student, teacher, reduction="batchmean", log_target=True)
    return divergence * temperature**2
