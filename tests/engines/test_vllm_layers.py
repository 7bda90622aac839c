"""vLLM's layers, builders and cache layouts, for what no small model that runs here has."""

from contextlib import ExitStack
from itertools import accumulate

import attnjit
import pytest
import torch
import transformers
from reference import assert_near
from vllm.config import set_current_vllm_config
from vllm.distributed import cleanup_dist_env_and_memory, init_distributed_environment, initialize_model_parallel
from vllm.engine.arg_utils import EngineArgs
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.attention import Attention, EncoderOnlyAttention, MLAAttention
from vllm.model_executor.layers.linear import ColumnParallelLinear
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.attention.backend import CommonAttentionMetadata
from vllm.v1.kv_cache_interface import AttentionSpec, compute_layer_kv_cache_shape_bytes
from vllm_engine import GROUPED, LATENT

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
NAME, PAGES = "model.layers.0.attention", 24


@pytest.fixture
def configure(tmp_path):
    """Makes an engine's configuration, which stays the current one until the test ends."""

    def enter(kind="llama", sizes=GROUPED, **options):
        architecture = {"llama": "LlamaForCausalLM", "deepseek_v3": "DeepseekV3ForCausalLM"}[kind]
        transformers.AutoConfig.for_model(kind, architectures=[architecture], **sizes).save_pretrained(tmp_path)
        options = {"attention_backend": "ATTNJIT", "max_model_len": 128, "block_size": 16, **options}
        arguments = EngineArgs(str(tmp_path), skip_tokenizer_init=True, dtype="bfloat16", enforce_eager=True, **options)
        config = arguments.create_engine_config()
        stack.enter_context(set_current_vllm_config(config))
        stack.enter_context(set_default_torch_dtype(torch.bfloat16))
        init_distributed_environment(1, 0, f"file://{tmp_path}/ranks", 0, "gloo")
        initialize_model_parallel()
        stack.callback(cleanup_dist_env_and_memory)
        return config

    with ExitStack() as stack:
        yield enter
    attnjit.allow_compiling(True)


class Driver:
    """Gives a layer its cache and its builder, and runs steps of two sequences through it."""

    def __init__(self, config, layer, spec=None):
        self.config, self.layer = config, layer.to(DEVICE)
        config.cache_config.num_gpu_blocks = PAGES
        if spec is None:
            spec = layer.attn_backend.customize_spec(layer.get_kv_cache_config(config).spec)
            shape = compute_layer_kv_cache_shape_bytes(spec, PAGES)
            layer.bind_kv_cache(torch.full(shape, 255, dtype=torch.uint8, device=DEVICE).view(spec.dtype))
        self.builder = layer.attn_backend.get_builder_cls()(spec, [NAME], config, torch.device(DEVICE))
        self.table = torch.randperm(PAGES)[:16].view(2, 8).int()
        attnjit.allow_compiling(False)

    def step(self, spans, *tensors, causal=True, **options):
        """`spans` has each sequence's new rows, and `tensors` have all the rows of both sequences."""
        starts = torch.tensor([0, *accumulate(map(len, spans))], dtype=torch.int32)
        lengths = torch.tensor([span.stop for span in spans], dtype=torch.int32)
        slots = torch.tensor([self.table[b, n // 16] * 16 + n % 16 for b, span in enumerate(spans) for n in span])
        slots, sizes = slots.to(DEVICE, torch.int64), (2, len(slots), max(map(len, spans)), int(lengths.max()))
        common = CommonAttentionMetadata(
            starts.to(DEVICE), starts, lengths.to(DEVICE), *sizes, self.table.to(DEVICE), slots, causal
        )
        with set_forward_context({NAME: self.builder.build(0, common)}, self.config, slot_mapping={NAME: slots}):
            return self.layer(*(rows_of(x, spans) for x in tensors), **options)


def rows_of(x, spans):
    return torch.cat([x[b, span.start : span.stop] for b, span in enumerate(spans)])


def noise(*shapes):
    return [torch.randn(2, 100, *shape, device=DEVICE, dtype=torch.bfloat16) for shape in shapes]


def plain(q, k, v, visible, scale=0.125, sinks=None):
    k, v = (x.double().repeat_interleave(q.shape[2] // x.shape[2], 2) for x in (k, v))
    weights = (torch.einsum("bqhd,bkhd->bhqk", q.double(), k) * scale).exp() * visible.to(DEVICE).view(-1, 1, 100, 100)
    total = weights.sum(-1, keepdim=True) + (0 if sinks is None else sinks.exp()[:, None, None])
    return torch.einsum("bhqk,bkhd->bqhd", weights / total, v).flatten(2)


DISTANCE = torch.arange(100)[:, None] - torch.arange(100)
STEPS = [(range(60), range(20)), (range(60, 61), range(20, 99)), (range(61, 64), range(99, 100))]


@torch.no_grad()
def test_sinks_in_a_window_with_narrower_values(configure):
    config, sinks = configure(), torch.nn.Parameter(torch.randn(4, device=DEVICE))
    layer = Attention(4, 64, 0.125, 2, per_layer_sliding_window=17, prefix=NAME, sinks=sinks, head_size_v=32)
    driver, tensors = Driver(config, layer), noise((4, 64), (2, 64), (2, 32))
    wanted = plain(*tensors, (DISTANCE >= 0) & (DISTANCE < 17), sinks=sinks)
    for spans in STEPS:
        assert_near(driver.step(spans, *(x.flatten(2) for x in tensors)), rows_of(wanted, spans))


@torch.no_grad()
def test_an_encoder_looks_both_ways(configure):
    config = configure()
    layer = EncoderOnlyAttention(4, 64, 0.125, num_kv_heads=2, per_layer_sliding_window=9, prefix=NAME)
    spec = AttentionSpec(block_size=16, num_kv_heads=2, head_size=64, dtype=torch.bfloat16)
    tensors, spans = noise((4, 64), (2, 64), (2, 64)), (range(100), range(100))
    o = Driver(config, layer, spec).step(spans, *(x.flatten(2) for x in tensors))
    assert_near(o, rows_of(plain(*tensors, DISTANCE.abs() < 9), spans))


@torch.no_grad()
def test_each_sequence_may_be_causal_or_not(configure):
    config = configure(attention_config={"use_non_causal": True})
    driver, tensors = Driver(config, Attention(4, 64, 0.125, 2, prefix=NAME)), noise((4, 64), (2, 64), (2, 64))
    spans, causal = (range(100), range(100)), torch.tensor([0, 1], dtype=torch.int32, device=DEVICE)
    wanted = plain(*tensors, torch.stack([DISTANCE < 100, DISTANCE >= 0]))
    assert_near(driver.step(spans, *(x.flatten(2) for x in tensors), causal=causal), rows_of(wanted, spans))


@torch.no_grad()
def test_batch_invariance(configure, monkeypatch):
    config = configure()
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    driver, tensors = Driver(config, Attention(4, 64, 0.125, 2, prefix=NAME)), noise((256,), (128,), (128,))
    whole = driver.step((range(100), range(100)), *tensors).view(2, 100, -1)
    for spans in STEPS:
        assert torch.equal(driver.step(spans, *tensors), rows_of(whole, spans))


@pytest.mark.parametrize(("cache", "tolerance"), [("auto", 0.02), ("fp8_ds_mla", 0.08), ("fp8", 0.08)])
@torch.no_grad()
def test_latent_attention_over_chosen_keys(configure, cache, tolerance):
    config = configure("deepseek_v3", LATENT, attention_backend="ATTNJIT_MLA_SPARSE")
    config.cache_config.cache_dtype = cache
    expansion = ColumnParallelLinear(512, 4 * 256, bias=False).to(DEVICE)
    expansion.weight.normal_(std=0.05)
    lists = torch.empty(200, 12, dtype=torch.int32, device=DEVICE)
    options = {"cache_config": config.cache_config, "prefix": NAME, "use_sparse": True, "topk_indices_buffer": lists}
    layer = MLAAttention(4, 0.07, 128, 64, 128, 64, 512, expansion, **options).to(DEVICE)
    layer.process_weights_after_loading()
    driver, (q, latent, rope) = Driver(config, layer), noise((4, 192), (512,), (1, 64))

    ranks, chosen = torch.rand(2, 100, 100).masked_fill(DISTANCE < 0, -1).topk(12)
    k, v = (latent.double() @ expansion.weight.double().T).unflatten(-1, (4, 256)).chunk(2, -1)
    visible = torch.zeros(2, 100, 100, dtype=torch.bool).scatter(-1, chosen, ranks >= 0)
    wanted = plain(q, torch.cat([k, rope.expand(-1, -1, 4, -1)], -1), v, visible, 0.07)
    for spans in STEPS:
        own = rows_of(chosen.where(ranks >= 0, -1), spans)
        lists[: len(own)] = own
        assert_near(
            driver.step(spans, q, latent, rope, output_shape=(len(own), 512)), rows_of(wanted, spans), tolerance
        )


def test_what_is_not_supported_is_refused_at_the_start(configure):
    config = configure()
    config.cache_config.cache_dtype = "nvfp4"
    with pytest.raises(ValueError, match="kv_cache_dtype not supported"):
        Attention(4, 64, 0.125, 2, cache_config=config.cache_config, prefix=NAME)
