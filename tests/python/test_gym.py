"""The masks and scores of attention-gym, unchanged, beside PyTorch's FlexAttention."""

import importlib

import pytest
import torch
from attnjit import flex
from reference import assert_near, assert_same_function, inputs
from torch.nn import functional
from torch.nn.attention import flex_attention as theirs

pytest.importorskip("attn_gym")
pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without torch.compile")

LENGTH, HEADS = 64, 2


def gym(path):
    module, name = path.rsplit(".", 1)
    return getattr(importlib.import_module(f"attn_gym.{module}"), name)


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


def causal():
    return gym("masks.causal.causal_mask")


def graph():
    edges = torch.rand(1, LENGTH, LENGTH) < 0.04
    return edges | edges.mT


def tree():
    return gym("masks.jetspec.build_tree_ancestor_matrix")([-1, *(n // 2 for n in range(LENGTH - 1))], "cpu")


def top_tiles():
    return torch.rand(1, HEADS, 8, 8).argsort()[..., :3].int()


def edge_tables():
    paths = gym("mods.graphormer.shortest_path_edge_types")(graph(), torch.randint(4, (1, LENGTH, LENGTH)), 3)
    return torch.randn(HEADS, 3, 5, requires_grad=True), *paths


# Each key names a function that makes a mask or a score, and each value makes its arguments.
MASKS = {
    "batchify.batchify_mask_mod": lambda: (causal(), 16),
    "block_diffusion.generate_block_diffusion_mask": lambda: (32, 4),
    "dilated_sliding_window.generate_dilated_sliding_window": lambda: (16, 3),
    "document_mask.generate_doc_mask_mod": lambda: (causal(), ints(0, 20, 27, 64)),
    "document_mask.generate_doc_mask_mod of NATTEN": lambda: (
        gym("masks.natten.generate_natten")(8, 4, 3, 3),
        ints(0, 32, 64),
    ),
    "document_mask.generate_packed_causal_doc_mask_mod": lambda: (ints(0, 20, 27, 64),),
    "flamingo.generate_vision_cross_attention_mask_mod": lambda: (ints([0, 40], [30, 64]), 32),
    "global_sliding_window.generate_global_sliding_window": lambda: (4, torch.rand(LENGTH) < 0.1),
    "jetspec.generate_jetspec_tree_causal_mask_mod": lambda: (8, tree()),
    "jetspec.generate_jetspec_training_mask_mod": lambda: (16, 8),
    "natten.generate_natten": lambda: (8, 8, 3, 5),
    "natten.generate_tiled_natten": lambda: (8, 8, 3, 3, 4, 2),
    "natten.generate_morton_natten": lambda: (8, 8, 3, 3),
    "prefix_lm.generate_prefix_lm_mask": lambda: (20,),
    "shared_prefix.generate_shared_prefix_mask_mod": lambda: (ints(0, 20, 40, 64), ints(0, 0, 0)),
    "sliding_window.generate_sliding_window": lambda: (9,),
    "sta.generate_sta_mask_mod_2d": lambda: ((6, 8), (2, 6), (2, 2), 16),
    "sta.generate_sta_mask_mod_3d": lambda: ((4, 4, 4), (2, 2, 3), (2, 2, 1)),
    "svg.generate_spatial_head_mask_mod": lambda: (4, 6, 10, 2, True, 4),
    "svg.generate_temporal_head_mask_mod": lambda: (4, 6, 10, 2),
    "vsa.generate_vsa_mask_mod": lambda: (top_tiles(), 8),
    "vsa.generate_vsa_mask_mod with padding": lambda: (top_tiles(), 8, torch.randint(1, 9, (8,))),
    "vsa.generate_vsa_padding_mask_mod": lambda: (torch.randint(1, 9, (8,)), 8),
}
SCORES = {
    "activation.generate_activation_score_mod": lambda: (),
    "activation.generate_activation_score_mod of relu": lambda: (functional.relu,),
    "alibi.generate_alibi_bias": lambda: (HEADS,),
    "graphormer.generate_graphormer_spatial_bias": lambda: (
        torch.randn(HEADS, 6, requires_grad=True),
        gym("mods.graphormer.shortest_path_distances")(graph(), 4),
    ),
    "graphormer.generate_graphormer_edge_bias": edge_tables,
    "latent_attention.generate_mla_rope_score_mod": lambda: (
        torch.randn(1, HEADS, LENGTH, 8),
        torch.randn(1, 1, LENGTH, 8),
        HEADS,
        0.3,
    ),
    "sandwich.generate_sandwich_bias": lambda: (HEADS, LENGTH),
    "softcapping.generate_tanh_softcap": lambda: (2,),
    "softcapping.generate_tanh_softcap by a custom operator": lambda: (2, True),
}


def tensors():
    return [x.transpose(1, 2) for x in inputs("cpu", LENGTH, LENGTH, HEADS, HEADS, batch=1, dtype=torch.float32)]


@pytest.mark.parametrize("name", MASKS)
def test_a_mask(name):
    mask = gym("masks." + name.split()[0])(*MASKS[name]())
    q, k, v = tensors()
    visible = theirs.create_mask(mask, 1, HEADS, LENGTH, LENGTH, "cpu")
    assert visible.any() and not visible.all()
    o = flex.flex_attention(q, k, v, block_mask=flex.create_block_mask(mask, 1, HEADS, LENGTH, LENGTH, "cpu", 16))
    assert_near(o, functional.scaled_dot_product_attention(q, k, v, visible))


@pytest.mark.parametrize("name", SCORES)
def test_a_score(name):
    arguments = SCORES[name]()
    score = gym("mods." + name.split()[0])(*arguments)
    q, k, v = tensors()
    mapped = score
    for axis in reversed(range(4)):
        mapped = torch.vmap(mapped, (0, *(0 if n == axis else None for n in range(4))))
    scores = q @ k.mT * q.shape[-1] ** -0.5
    wanted = mapped(scores, *map(torch.arange, scores.shape)).softmax(-1) @ v
    tables = [x for x in arguments if isinstance(x, torch.Tensor) and x.requires_grad]
    assert_same_function(flex.flex_attention(q, k, v, score), wanted, [q, k, v, *tables])
