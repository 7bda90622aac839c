"""The names that a function's tensors may have, beside those of the built-in tensors."""

import attnjit
import numpy
import pytest
import torch
from attnjit import _tensors
from attnjit.torch import _attention, attention
from reference import assert_near, assert_same_function, exact, inputs
from torch.utils.flop_counter import FlopCounterMode

# The first release let a function's tensor have any other name, so this list can never grow.
RESERVED = (
    "q k v o lse found_block_mask cu_seqlens_q cu_seqlens_k seqlens_k bias mask alibi_slopes sinks scale seed offset "
    "block_mask page_table q_descale k_descale v_descale"
)


def through_the_operator(*tensors, **options):
    with FlopCounterMode(display=False):
        return attention(*tensors, **options)


def test_no_further_name_is_reserved():
    assert set(_tensors.RESERVED) == set(RESERVED.split())


def test_the_keywords_and_the_gradients_follow_the_table():
    assert {*_attention.Extras.__annotations__, "scale"} == set(_tensors.EXTRAS)
    assert all(gradient == f"d{name}" for name, gradient in _tensors.GRADIENTS.items())


@pytest.mark.parametrize("name", [*_tensors.YIELDING, "dlse_residual", "cos"])
@pytest.mark.parametrize("path", [attention, through_the_operator])
def test_a_functions_tensor_keeps_a_name_that_became_built_in(device, name, path):
    q, k, v = inputs(device)
    table = torch.randn(4, 40, device=device, requires_grad=True)
    before = table.detach().clone()
    got = path(q, k, v, score_function=f"score + {name}[h, kv]", tensors={name: table})
    assert_same_function(got, exact(q, k, v, lambda s, b, h, q, kv: s + table[h, kv])[0], [q, table])
    assert torch.equal(table, before)


def test_such_a_name_can_be_compiled():
    q, k, v = (x.detach() for x in inputs("cpu"))
    table = torch.randn(40)

    def call():
        return attention(q, k, v, score_function="score + lse_residual[kv]", tensors={"lse_residual": table})

    assert_near(torch.compile(call, fullgraph=True, backend="eager")(), call())


@pytest.mark.parametrize("name", _tensors.YIELDING)
def test_a_tensor_that_no_function_indexes_is_not_taken_for_the_built_in_one(name):
    with pytest.raises(attnjit.UsageError, match="no function indexes"):
        attention(*inputs("cpu"), tensors={name: torch.zeros(2, 4, 40)})


def test_a_read_only_array_may_be_a_functions_lse_residual_but_not_the_built_in_one():
    q = numpy.zeros((1, 2, 1, 32), numpy.float32)
    v, o = q + numpy.float32([1, 3])[:, None, None], numpy.empty_like(q)
    table = numpy.float32([[[0, -numpy.inf]]])
    table.flags.writeable = False
    tensors = {"q": q, "k": q, "v": v, "o": o, "lse_residual": table}
    attnjit.forward(attnjit.Config(score_function="score + lse_residual[b, h, kv]"), tensors)
    assert numpy.allclose(o, 1)
    with pytest.raises(attnjit.UsageError, match="lse_residual is read-only"):
        attnjit.forward(attnjit.Config(), tensors)
