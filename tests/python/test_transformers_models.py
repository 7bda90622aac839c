"""What unusual models ask of attnjit: masks to compute with, more keywords, and attention of their own."""

import inspect
import sys

import attnjit.transformers
import pytest
import torch
import transformers
from packaging.version import Version
from reference import ROOT, assert_near, assert_same_function, counting, exact, inputs
from transformers import masking_utils
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

sys.path.append(str(ROOT / "tools" / "sweep_transformers"))
import sweep

SMALL = {"vocab_size": 99, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}


def judged(kind, device):
    if kind not in transformers.CONFIG_MAPPING:
        pytest.skip(f"this version of transformers has no {kind}")
    return sweep.judge(kind, device)


def llama(device, implementation="attnjit"):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(**SMALL, initializer_range=0.2)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation=implementation).to(device).eval()


def attend(layer, q, k, v, mask=None, **keywords):
    return ALL_ATTENTION_FUNCTIONS["attnjit"](layer, *(x.transpose(1, 2) for x in (q, k, v)), mask, **keywords)[0]


def padding(device):
    return (torch.arange(10) < torch.tensor([[10], [7]])).to(device)


def masks(device):
    """The mask that attnjit makes for a padded batch, and the one that eager attention would get."""
    embeddings = torch.empty(2, 10, 0, device=device)
    configs = (transformers.LlamaConfig(attn_implementation=each) for each in ("attnjit", "eager"))
    return [masking_utils.create_bidirectional_mask(config, embeddings, padding(device)) for config in configs]


@pytest.mark.parametrize(
    "kind",
    [
        "doge",  # It builds a bias on its mask.
        "t5gemma2",  # It joins two masks.
        "gemma4_text",  # It keeps only some rows of its masks.
        "inkling2_text",  # Each query has a sink.
        "deepseek_v32",  # Each query lists its keys.
        "diffusion_gemma",  # With no mask, its decoder's window doesn't apply.
        "bridgetower",  # With no mask, a layer that is marked causal is not.
        "t5",  # It has a bias, and in older versions its own attention.
        "whisper",
    ],
)
def test_an_architecture_gives_eagers_answer(kind, device):
    outcomes = judged(kind, device)
    replaceable = hasattr(inspect.getmodule(sweep.class_of(kind)), "ALL_ATTENTION_FUNCTIONS")
    assert "padded" in outcomes and set(outcomes.values()) == {("same" if replaceable else "unused", "")}, outcomes


@pytest.mark.parametrize("kind", ["deepseek_v32", "deepseek_v4"])
def test_a_model_that_chooses_its_keys_gives_eagers_logits_and_gradients(kind, device):
    if kind not in transformers.CONFIG_MAPPING:
        pytest.skip(f"this version of transformers has no {kind}")
    config, tokens = sweep.eager_answers(kind, device)[0], torch.randint(50, (2, 24), device=device)
    config.index_topk = 3
    model_class = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]

    def logits_and_gradients(implementation):
        model = sweep.build(model_class, config, implementation, device)
        output = model(tokens, labels=tokens, use_cache=False)
        output.loss.backward()
        return [output.logits, *(each.grad for each in model.parameters() if each.grad is not None)]

    with counting(forward=config.num_hidden_layers, backward=config.num_hidden_layers):
        got = logits_and_gradients("attnjit")
    for ours, theirs in zip(got, logits_and_gradients("eager"), strict=True):
        assert (ours - theirs).norm() <= 1e-3 * theirs.norm() + 1e-7


@pytest.mark.parametrize("kind", ["bloom", "mpt", "xglm", "mpnet"])
def test_a_model_with_its_own_attention_warns_and_stays_right(kind, device):
    with pytest.warns(UserWarning, match="own attention, without attnjit"):
        outcomes = judged(kind, device)
    assert "padded" in outcomes and set(outcomes.values()) == {("unused", "")}, outcomes


@pytest.mark.parametrize(("kind", "remedy"), [("git", "eager"), ("data2vec-vision", "sdpa")])
def test_a_model_with_a_table_of_layers_is_refused(kind, remedy):
    with pytest.raises(attnjit.UsageError, match=f"attnjit.*{remedy}"), torch.device("meta"):
        transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind), attn_implementation="attnjit")


def test_a_refused_model_reaches_attnjit_through_sdpa(device):
    config, answers = sweep.eager_answers("data2vec-vision", device)
    model = sweep.build(sweep.class_of("data2vec-vision"), config, "sdpa", device)
    with attnjit.torch.activate([device]):
        assert sweep.compare(model, *answers["plain"]) == ("same", "")


def test_the_sweep_notices_a_dropped_mask(monkeypatch):
    monkeypatch.setitem(masking_utils.ALL_MASK_ATTENTION_FUNCTIONS._global_mapping, "attnjit", lambda **request: None)
    assert sweep.verdict_of(sweep.judge("bert", "cpu")) == "wrong"


@pytest.mark.parametrize(
    "compute",
    [
        lambda mask: torch.ones(10, device=mask.device) + mask,
        lambda mask: 1 - mask / 2,
        lambda mask: mask == 0,
        lambda mask: torch.cat([mask, mask], dim=-1),
        lambda mask: torch.add(torch.ones(mask.size(), device=mask.device), other=mask),
        lambda mask: mask[:, 0, :, 2:],
        lambda mask: mask[:, :, -3:, :] * 1,
        lambda mask: mask.to(torch.float64),
        lambda mask: mask.bool(),
    ],
)
def test_a_model_may_compute_with_its_mask(compute, device):
    torch.testing.assert_close(*map(compute, masks(device)), rtol=0, atol=0)


def test_describing_moving_or_cutting_a_mask_makes_no_tensor(device, monkeypatch):
    mask, additive = masks(device)
    for maker in ("eager_mask", "sdpa_mask"):
        monkeypatch.delattr(masking_utils, maker)
    assert (mask.shape, mask.dim(), mask.dtype, mask.device) == (additive.shape, 4, additive.dtype, additive.device)
    assert mask.to("meta").device.type == "meta"
    q, k, v = inputs(device, queries=10, keys=10, dtype=torch.float32)
    got = attend(torch.nn.Module(), q, k, v, mask.contiguous().to(device, non_blocking=True))
    assert_near(got, exact(q, k, v, mask=lambda b, h, q, kv: padding(device)[b, kv])[0])


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_change_to_a_mask_reaches_the_attention(mode, device):
    q, k, v = inputs(device, queries=10, keys=10, dtype=torch.float32)
    with mode():
        mask, _ = masks(device)
        mask[..., :2] = -torch.inf
        got = attend(torch.nn.Module(), q, k, v, mask)
    assert_near(got, exact(q, k, v, mask=lambda b, h, q, kv: padding(device)[b, kv] & (kv >= 2))[0])


@torch.no_grad()
@pytest.mark.filterwarnings("ignore:attnjit ignores")
@pytest.mark.parametrize("padded", [False, True])
def test_a_model_compiles_whole(padded, device):
    given = {"input_ids": torch.randint(99, (2, 10), device=device), "spare_column": torch.ones(2)}
    given |= {"attention_mask": padding(device)} if padded else {}
    torch.compiler.reset()
    with counting(forward=1):
        got = torch.compile(llama(device), fullgraph=True, backend="aot_eager")(**given).logits
    assert_near(got, llama(device, "eager")(**given).logits, 3e-4)


def test_compiled_code_may_compute_with_a_mask(device):
    config = transformers.LlamaConfig(attn_implementation="attnjit")

    def joined(real):
        mask = masking_utils.create_bidirectional_mask(config, torch.empty(2, 10, 0, device=device), real)
        return torch.cat([mask, mask / 2, mask.clamp(min=-1)])

    assert torch.equal(torch.compile(joined, fullgraph=True, backend="eager")(padding(device)), joined(padding(device)))


def test_a_sink_for_each_query_has_its_gradient(device):
    q, k, v = inputs(device, dtype=torch.float32)
    sinks = torch.randn(2, 4, 40, 1, device=device).add(3).requires_grad_()
    keys, values = (x.double().repeat_interleave(2, 2).transpose(1, 2) for x in (k, v))
    weights = torch.cat([q.double().transpose(1, 2) @ keys.mT / 32**0.5, sinks], -1).softmax(-1)
    got = attend(torch.nn.Module(), q, k, v, is_causal=False, sinks=sinks)
    assert_same_function(got, (weights[..., :-1] @ values).transpose(1, 2), [q, k, v, sinks])


def test_a_query_sees_only_the_keys_that_it_lists(device):
    q, k, v = inputs(device, dtype=torch.float32)
    rows = torch.arange(40, device=device)
    indices = torch.stack([rows, rows - 3, rows + 5], -1).expand(2, -1, -1).int()
    got = attend(torch.nn.Module(), q, k, v, is_causal=True, indices=indices)
    assert_near(got, exact(q, k, v, mask=lambda b, h, q, kv: (kv == q) | (kv == q - 3))[0])


def test_one_set_of_queries_may_serve_a_batch(device):
    q, k, v = inputs(device, dtype=torch.float32)
    got = attend(torch.nn.Module(), q[:1], k, v, is_causal=False)
    assert_same_function(got, exact(q[:1].expand_as(q), k, v)[0], [q, k, v])


def test_there_is_no_dropout_in_evaluation(device):
    q, k, v = inputs(device, dtype=torch.float32)
    assert_near(attend(torch.nn.Module().eval(), q, k, v, is_causal=False, dropout=0.5), exact(q, k, v)[0])


def eager_attention_forward(layer, q, k, v, mask, temperature=None, **keywords):
    return keywords.get("gate")


class Layer(torch.nn.Module):
    """It is never run: attnjit only reads which keywords it and its eager attention mention."""

    def forward(self, *arguments, **keywords):
        return eager_attention_forward(self, *arguments, chosen_blocks=self.blocks, **keywords)


@pytest.mark.parametrize(
    ("layer", "keyword"),
    [(Layer, "temperature"), (Layer, "gate"), (Layer, "chosen_blocks"), (Layer, "head_mask"), (torch.nn.Module, "any")],
)
def test_a_keyword_that_may_matter_is_refused(layer, keyword):
    q, k, v = inputs("cpu")
    with pytest.raises(attnjit.UsageError, match=f"(?=.*attnjit)(?=.*{keyword}).*eager"):
        attend(layer(), q, k, v, **{keyword: torch.ones(1)})
    assert torch.equal(attend(layer(), q, k, v, **{keyword: None}), attend(layer(), q, k, v))


@torch.no_grad()
@pytest.mark.parametrize("column", ["token_type_ids", "indices", "sinks"])
def test_a_keyword_that_a_model_only_passes_on_is_reported_and_changes_nothing(column, device):
    model, tokens = llama(device), torch.randint(99, (2, 10), device=device)
    with pytest.warns(UserWarning, match=f"attnjit ignores the keyword '{column}'") as warned:
        got = model(tokens, num_items_in_batch=20, output_attentions=False, **{column: tokens}).logits
    assert len([each for each in warned if "attnjit" in str(each.message)]) == 1
    assert torch.equal(got, model(tokens).logits)


def test_continuous_batching_reaches_attnjit_through_sdpa(device):
    if not hasattr(transformers, "ContinuousBatchingConfig"):
        pytest.skip("this version of transformers has no ContinuousBatchingConfig")
    if device == "cpu" and Version(transformers.__version__) < Version("5.27"):
        pytest.importorskip("psutil", reason="this version of transformers measures the host's memory with psutil")
    prompts = [[5, 6, 7, 8, 9], [10, 11]]
    options = transformers.GenerationConfig(max_new_tokens=3, do_sample=False, eos_token_id=-1, pad_token_id=0)
    limits = {"num_blocks": 4, "block_size": 32, "max_batch_tokens": 16, "use_cuda_graph": False}
    batching = transformers.ContinuousBatchingConfig(**limits)
    before = attnjit.torch.counters()
    with attnjit.torch.activate([device]):
        got = llama(device, "sdpa").generate_batch(prompts, options, continuous_batching_config=batching)
    assert attnjit.torch.counters()["forward"] > before["forward"]
    for result in got.values():
        wanted = llama(device, "eager").generate(torch.tensor([result.prompt_ids], device=device), options)
        assert result.generated_tokens == wanted[0, -3:].tolist()
    assert len(got) == len(prompts)


def test_a_call_beyond_the_limits_names_the_remedy():
    with pytest.raises(attnjit.UsageError, match=r"attnjit can't run LlamaAttention.*eager"):
        llama("cpu").double()(torch.ones(1, 3, dtype=torch.long))
