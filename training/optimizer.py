"""Adam in the eigenbasis of each matrix's inputs: SOAP (Vyas et al., 2024), on one side.

Hidden states and embeddings are far from isotropic, which plain Adam takes many steps to overcome.
"""

import torch
from torch import Tensor, nn

_MOMENTUM, _MEMORY, _DECAY = 0.9, 0.98, 0.05
_OBSERVE_EVERY, _TURN_EVERY = 4, 64
_WIDEST = 8192  # beyond it, finding a basis costs more than it gains
_VECTORS_RATE = 5  # a norm's weights are near 1, and a matrix's near 0.03


class Optimizer:
    def __init__(self, module: nn.Module) -> None:
        self._states, self._steps = [_State(each) for each in module.parameters()], 0

    @torch.no_grad()
    def step(self, rate: float) -> None:
        self._steps += 1
        nn.utils.clip_grad_norm_([state.weight for state in self._states], 1.0)
        for state in self._states:
            state.update(self._steps, rate)


class _State:
    def __init__(self, weight: nn.Parameter) -> None:
        self.weight, inputs = weight, weight.shape[-1]
        self._mean, self._square = torch.zeros_like(weight), torch.zeros_like(weight)
        turns = weight.ndim == 2 and inputs <= _WIDEST
        self._covariance = weight.new_zeros(inputs, inputs) if turns else None
        self._basis: Tensor | None = None

    def update(self, step: int, rate: float) -> None:
        gradient, self.weight.grad = self.weight.grad, None
        if self._covariance is not None:
            if step <= 2 * _OBSERVE_EVERY or step % _OBSERVE_EVERY == 0:
                self._covariance.addmm_(gradient.T, gradient, beta=0.95)
            if step in (8, 24) or step % _TURN_EVERY == 0:
                self._turn(torch.linalg.eigh(self._covariance).eigenvectors)
        if self._basis is not None:
            gradient = gradient @ self._basis
        self._mean.lerp_(gradient, 1 - _MOMENTUM)
        self._square.lerp_(gradient.square(), 1 - _MEMORY)
        change = self._mean / self._square.sqrt().add_(1e-12)
        change *= (1 - _MEMORY**step) ** 0.5 / (1 - _MOMENTUM**step)
        if self.weight.ndim == 1:
            self.weight.sub_(change, alpha=rate * _VECTORS_RATE)
            return
        change = change if self._basis is None else change @ self._basis.T
        self.weight.mul_(1 - rate * _DECAY).sub_(change, alpha=rate)

    def _turn(self, basis: Tensor) -> None:
        turn = basis if self._basis is None else self._basis.T @ basis
        self._mean, self._basis = self._mean @ turn, basis
        # The mean is exact in the new basis and the square is not; this keeps their ratio sane.
        self._square = torch.maximum(self._square @ turn.square(), self._mean.square())
