"""What a rival must compute, results alone or gradients too, and how its answer is judged."""

import torch
from harness import F32_TOLERANCE, HALF_TOLERANCE, Case, Function, Result
from torch import Tensor

# The types that have gradients.
TOLERANCES = {torch.float32: F32_TOLERANCE, torch.float16: HALF_TOLERANCE, torch.bfloat16: HALF_TOLERANCE}

Answer = dict[str, Tensor]


class WrongAnswer(Exception):
    pass


def tensors(result: Result) -> tuple[Tensor, ...]:
    return result if isinstance(result, tuple) else (result,)


def allow_tf32(allowed: bool) -> None:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allowed


def compare(what: str, got: Tensor, want: Tensor, tolerance: float) -> None:
    if got.shape != want.shape:
        raise WrongAnswer(f"{what} has the shape {tuple(got.shape)}, not {tuple(want.shape)}")
    if not want.is_floating_point():
        if wrong := int((got != want).sum()):
            raise WrongAnswer(f"{what} is wrong in {wrong} elements")
        return
    got, want = got.detach().float(), want.detach().float()
    if not (error := float((got - want).norm() / want.norm())) <= tolerance:
        raise WrongAnswer(f"{what} has a relative error of {error:.3g}, over {tolerance:g}")


class Forward:
    """The results alone, against the reference's."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.inputs = case.inputs

    def step(self, run: Function, inputs: tuple[Tensor, ...]) -> Answer:
        """What is timed."""
        return {f"result {i}": y for i, y in enumerate(tensors(run(*inputs)))}

    def answer(self, run: Function) -> Answer:
        """Runs on copies, since some problems update their inputs."""
        allow_tf32(self.case.tf32)
        return self.step(run, tuple(x.detach().clone().requires_grad_(x.requires_grad) for x in self.inputs))

    def expected(self) -> Answer:
        return self.answer(self.case.reference)

    def tolerance(self, what: str, got: Tensor) -> float:
        return self.case.tolerance

    def verify(self, got: Answer, want: Answer) -> None:
        if got.keys() != want.keys():
            raise WrongAnswer(f"it gives {list(got)}, not {list(want)}")
        for what in want:
            compare(what, got[what], want[what], self.tolerance(what, got[what]))


class ForwardAndBackward(Forward):
    """The results, and the gradients for fixed random cotangents, against autograd in float32."""

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.wanted = [i for i, x in enumerate(case.inputs) if x.dtype in TOLERANCES and i not in case.frozen]
        self.inputs = tuple(x.detach().requires_grad_(i in self.wanted) for i, x in enumerate(case.inputs))
        random = torch.Generator(case.inputs[0].device).manual_seed(1)
        self.cotangents = {
            what: torch.randn(y.shape, generator=random, device=y.device).to(y.dtype)
            for what, y in super().step(case.reference, case.inputs).items()
            if y.dtype in TOLERANCES
        }

    def step(self, run: Function, inputs: tuple[Tensor, ...]) -> Answer:
        answer = super().step(run, inputs)
        for what in self.cotangents:
            if not answer[what].requires_grad:
                raise WrongAnswer(f"no gradient: {what} is cut off from autograd")
        gradients = torch.autograd.grad(
            [answer[what] for what in self.cotangents],
            [inputs[i] for i in self.wanted],
            [cotangent.to(answer[what].dtype) for what, cotangent in self.cotangents.items()],
            allow_unused=True,
        )
        for i, gradient in zip(self.wanted, gradients, strict=True):
            if gradient is None:
                raise WrongAnswer(f"no gradient for input {i}")
            answer[f"the gradient of input {i}"] = gradient
        return answer

    def expected(self) -> Answer:
        """The results are those of the forward race. Only the gradients come from widened inputs."""
        allow_tf32(False)
        wide = [x.detach().float() if x.dtype in TOLERANCES else x for x in self.inputs]
        inputs = tuple(x.requires_grad_(i in self.wanted) for i, x in enumerate(wide))
        answer = self.step(self.case.reference, inputs) | Forward(self.case).expected()
        return {what: x.detach() for what, x in answer.items()}

    def tolerance(self, what: str, got: Tensor) -> float:
        if what.startswith("result"):
            return self.case.tolerance
        return max(self.case.tolerance, self.case.grad_tolerance, TOLERANCES[got.dtype])
