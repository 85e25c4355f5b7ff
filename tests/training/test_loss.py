import math
from itertools import product

import pytest

from taskperturb_envs.core.errors import UsageError
from taskperturb_envs.training import task_perturbed_nll
from tests.support import need_module

need_module("torch", "train")
import torch  # noqa: E402


def loss_of(original, perturbed, wanted=((1.0,), (4.0,)), **settings):
    references = dict(
        zip(("reference_original", "reference_perturbed"), map(torch.as_tensor, wanted), strict=True)
    )
    return task_perturbed_nll(torch.tensor(2.0), original, perturbed, **references, **settings)


def test_values_and_gradients_match_a_case_worked_by_hand():
    original = torch.tensor([1.5, 0.5, 3.5], requires_grad=True)
    perturbed = torch.tensor([4.0, 9.0, 2.0], requires_grad=True)
    wanted = torch.tensor([[0.5, 0.5, 1.5], [8.0, 3.0, 2.0]], requires_grad=True)
    # The ratios are 2, 9 and 1/2, and the reference's 8, 3 and 1. So the floors are log 4, 0 and log 2.
    loss = loss_of(original, perturbed, wanted, eps=0.5)
    loss.backward()
    assert loss.item() == pytest.approx(2 + 0.3 * math.log(8) / 3)
    assert original.grad.tolist() == pytest.approx([0.1 / 2, 0, 0.1 / 4])
    assert perturbed.grad.tolist() == pytest.approx([-0.1 / 4, 0, -0.1 / 2])
    assert wanted.grad is None


def test_nothing_is_gained_beyond_the_references_ratio_or_without_examples():
    none = torch.zeros(0)
    assert loss_of(torch.ones(1), torch.tensor([1e30])) == 2
    assert loss_of(none, none, (none, none)) == 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_reply_whose_nll_nears_zero_has_a_finite_floor_and_a_bounded_gradient(dtype):
    for nlls in product([0, 1e-30, 1e-7, 1e-3, 1e-2, 5], repeat=2):
        original, perturbed = (torch.tensor([nll], dtype=dtype, requires_grad=True) for nll in nlls)
        loss = loss_of(original, perturbed, weight=1)
        loss.backward()
        assert 2 <= loss < 13 and loss.dtype == torch.float32
        assert 0 <= original.grad <= 1000 and -1000 <= perturbed.grad <= 0
        # A reply that is certain under the wrong task is still pushed.
        assert (perturbed.grad < 0) == (loss > 2)
        assert loss_of(original, perturbed, ([0.0], [0.0])).isfinite()


def test_rounding_pushes_nothing_and_a_broken_nll_is_not_hidden():
    perturbed = torch.tensor([4 - 1e-5], requires_grad=True)
    loss_of(torch.ones(1), perturbed).backward()
    assert perturbed.grad == 0
    assert loss_of(torch.ones(1), torch.tensor([math.nan])).isnan()


@pytest.mark.parametrize("shapes", [((1,), (2,)), ((2,), (2,)), ((1, 3), (1, 3))])
def test_shapes_that_would_broadcast_or_put_the_floor_on_each_token_are_refused(shapes):
    with pytest.raises(UsageError, match="one number for each"):
        loss_of(*map(torch.ones, shapes))


def test_an_eps_that_bounds_nothing_is_refused():
    with pytest.raises(UsageError, match="eps must be above 0"):
        loss_of(torch.ones(1), torch.ones(1), eps=0)
