"""SGLang's pools, allocators, layers and batches drive the backend, and every step is compared with plain attention."""

import random
from dataclasses import dataclass, field
from types import SimpleNamespace

import attnjit
import pytest
import torch
from reference import assert_near
from sglang.srt.arg_groups.choices import ATTENTION_BACKEND_CHOICES
from sglang.srt.layers.attention.attention_registry import ATTENTION_BACKENDS
from sglang.srt.layers.radix_attention import AttentionType, RadixAttention
from sglang.srt.mem_cache.allocator.paged import PagedTokenToKVPoolAllocator
from sglang.srt.mem_cache.allocator.swa import SWATokenToKVPoolAllocator
from sglang.srt.mem_cache.allocator.token import TokenToKVPoolAllocator
from sglang.srt.mem_cache.kv.alloc.runner_ids import RunnerIds
from sglang.srt.mem_cache.memory_pool import MHATokenToKVPool, MLATokenToKVPool, ReqToTokenPool
from sglang.srt.mem_cache.swa_memory_pool import SWAKVPool
from sglang.srt.model_executor.forward_batch_info import ForwardBatch, ForwardMode
from sglang.srt.plugins import load_plugins
from sglang.srt.runtime_context import get_context, get_parallel

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SLOTS, ROWS, LONGEST, CHUNK, DRAFTS, HEADS = 288, 4, 160, 40, 6, 4


@pytest.fixture
def server_args():
    """Sets SGLang's options until the test ends."""
    load_plugins()
    overrides = []

    def install(**options):
        overrides.append(get_context().override_server_args(attention_backend="attnjit", **options))
        overrides[-1].install()

    with get_parallel().override(attn_dcp_rank=0):
        yield install
    attnjit.allow_compiling(True)
    for override in overrides:
        override.restore()


def runner_with(kind, page_size=1, dtype=torch.bfloat16):
    sizes = {"page_size": page_size, "dtype": dtype, "device": DEVICE, "enable_memory_saver": False}
    if kind == "latent":
        pool = MLATokenToKVPool(SLOTS, kv_lora_rank=512, qk_rope_head_dim=64, layer_num=1, **sizes)
    elif kind == "window":
        layers = {"swa_attention_layer_ids": [0], "full_attention_layer_ids": [1]}
        pool = SWAKVPool(SLOTS, SLOTS + 7, head_num=2, head_dim=64, **layers, **sizes)
    else:
        pool = MHATokenToKVPool(SLOTS, head_num=2, head_dim=64, layer_num=2, enable_alt_stream=False, **sizes)
    if kind == "window":
        allocator = SWATokenToKVPoolAllocator(SLOTS, SLOTS + 7, 1, dtype, DEVICE, pool, False)
        allocator.swa_attn_allocator.alloc(7)  # This makes the two pools' slots differ.
    elif page_size == 1:
        allocator = TokenToKVPoolAllocator(SLOTS, dtype, DEVICE, pool, False)
    else:
        allocator = PagedTokenToKVPoolAllocator(SLOTS, page_size, dtype, DEVICE, pool, False)
    rows = ReqToTokenPool(ROWS, LONGEST, DEVICE, False)
    pools = {"token_to_kv_pool_allocator": allocator, "token_to_kv_pool": pool, "page_size": page_size}
    return SimpleNamespace(
        **pools,
        req_to_token_pool=rows,
        runner_ids=RunnerIds(req_to_token=rows.req_to_token, device=DEVICE, **pools),
        model_config=SimpleNamespace(is_encoder_decoder=False, hf_text_config=None),
        dtype=torch.bfloat16,
        kv_cache_dtype=dtype,
        kv_cache_dtype_str=str(dtype),
        use_mla_backend=kind == "latent",
        is_draft_worker=False,
        attention_chunk_size=32,
        max_total_num_tokens=SLOTS,
    )


@dataclass
class Request:
    """`keys` has the keys of all its tokens to come, and `done` says how many are in the cache."""

    row: int
    keys: torch.Tensor
    prompt: int
    done: int = 0
    shared: int = 0
    slots: list = field(default_factory=list)


class Server:
    """Schedules random requests as SGLang does. A token has the same key in every layer, which gives its value."""

    def __init__(self, runner, layers, sinks=None):
        self.runner, self.layers, self.sinks, self.draw = runner, layers, sinks, random.Random(0)
        self.backend, self.running, self.retractions = ATTENTION_BACKENDS["attnjit"](runner), [], 0
        self.backend.init_cuda_graph_state(ROWS, ROWS * DRAFTS)
        self.graphs = {}
        # The first request stays in the cache, as the prefix that later ones share.
        self.prefix = Request(0, self.noise(32), 32)
        self.step(ForwardMode.EXTEND, [(self.prefix, 32)])
        attnjit.allow_compiling(False)

    def noise(self, rows, heads=None):
        layer = self.layers[0]
        return torch.randn(rows, heads or layer.tp_k_head_num, layer.qk_head_dim, device=DEVICE).bfloat16()

    def values(self, keys):
        return keys[..., :512] if self.runner.use_mla_backend else keys.flip(-1)

    def admit(self):
        row = min(set(range(1, ROWS + 1)) - {request.row for request in self.running})
        prompt = self.draw.randint(33, 100)
        request = Request(row, self.noise(prompt + self.draw.randint(1, 50) + DRAFTS), prompt)
        if self.draw.random() < 0.5:
            request.keys[:32], request.slots, request.done, request.shared = (
                self.prefix.keys,
                self.prefix.slots[:],
                32,
                32,
            )
        self.running.append(request)

    def release(self, request):
        self.runner.token_to_kv_pool_allocator.free(self.ints(request.slots[request.shared :]))
        self.running = [other for other in self.running if other is not request]

    def ints(self, values, dtype=torch.int64):
        return torch.tensor(values, dtype=dtype, device=DEVICE)

    def reserve(self, request, length):
        size = self.runner.page_size
        if (missing := length - len(request.slots)) > 0:
            if (slots := self.runner.token_to_kv_pool_allocator.alloc(-(-missing // size) * size)) is None:
                return False
            request.slots += slots.tolist()
        self.runner.req_to_token_pool.req_to_token[request.row, :length] = self.ints(request.slots[:length])
        return True

    def run(self, steps, verifies=False):
        for _ in range(steps):
            if len(self.running) < ROWS and (not self.running or self.draw.random() < 0.15):
                self.admit()
            prefills = any(request.done < request.prompt for request in self.running)
            mode = ForwardMode.MIXED if prefills else ForwardMode.TARGET_VERIFY if verifies else ForwardMode.DECODE
            step = DRAFTS if mode.is_target_verify() else 1
            work = []
            for request in self.running:
                count = min(CHUNK, request.prompt - request.done) if request.done < request.prompt else step
                if self.reserve(request, request.done + count):
                    work.append((request, count))
                else:
                    self.release(request)
                    self.retractions += 1
            if work:
                self.step(mode, work)
            for request in self.running:
                if request.done + DRAFTS >= len(request.keys):
                    self.release(request)

    def batch_of(self, mode, work, trees):
        for request, count in work:
            self.reserve(request, request.done + count)
        done, counts = [request.done for request, _ in work], [count for _, count in work]
        lengths = done if mode.is_target_verify() else [a + b for a, b in zip(done, counts, strict=True)]
        batch = ForwardBatch(
            forward_mode=mode,
            batch_size=len(work),
            input_ids=self.ints([0] * sum(counts)),
            req_pool_indices=self.ints([request.row for request, _ in work]),
            seq_lens=self.ints(lengths),
            seq_lens_cpu=torch.tensor(lengths),
            seq_lens_sum=sum(lengths),
            out_cache_loc=self.ints([n for each, count in work for n in each.slots[each.done : each.done + count]]),
        )
        self.runner.runner_ids.bind_own_plan(batch)
        batch.extend_seq_lens, batch.extend_prefix_lens_cpu = self.ints(counts, torch.int32), done
        if mode.is_target_verify():
            batch.spec_info = SimpleNamespace(custom_mask=torch.cat([each.flatten() for each in trees]))
        return batch

    def visible(self, mode, done, count):
        seen = torch.ones(count, done + count, dtype=torch.bool, device=DEVICE).tril(done)
        for n in range(1, count * mode.is_target_verify()):
            seen[n, done : done + n] = seen[self.draw.randrange(n), done : done + n]
        return seen

    def forward(self, batch, q, k):
        outputs = []
        for layer in self.layers:
            if self.runner.use_mla_backend:
                parts = {"q_rope": q[..., 512:], "k_rope": k[..., 512:]}
                outputs.append(self.backend.forward(q[..., :512], k[..., :512], k[..., :512], layer, batch, **parts))
            else:
                outputs.append(self.backend.forward(q, k.clone(), self.values(k), layer, batch, sinks=self.sinks))
        return outputs

    def replay(self, batch, q, k):
        """Captures a graph for each size of batch, as SGLang does. Without a GPU it only uses the graph's buffers."""
        size = batch.batch_size
        self.backend.init_forward_metadata_out_graph(batch, in_capture=size not in self.graphs)
        if DEVICE == "cpu":
            return self.forward(batch, q, k)
        if size not in self.graphs:
            self.forward(batch, q, k)
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                outputs = self.forward(batch, q, k)
            self.graphs[size] = graph, (batch.out_cache_loc, q, k), outputs
        graph, inputs, outputs = self.graphs[size]
        for buffer, new in zip(inputs, (batch.out_cache_loc, q, k), strict=True):
            buffer.copy_(new)
        graph.replay()
        return outputs

    def step(self, mode, work):
        masks = [self.visible(mode, request.done, count) for request, count in work]
        batch = self.batch_of(mode, work, masks)
        k = torch.cat([request.keys[request.done : request.done + count] for request, count in work])
        q, counts = self.noise(len(k), HEADS), [count for _, count in work]
        if mode.is_extend_without_speculative():
            self.backend.init_forward_metadata(batch)
            outputs = self.forward(batch, q, k)
        else:
            outputs = self.replay(batch, q, k)
        for layer, o in zip(self.layers, outputs, strict=True):
            parts = zip(work, q.split(counts), masks, strict=True)
            wanted = [
                self.plain(layer, own, each.keys[: each.done + count], seen) for (each, count), own, seen in parts
            ]
            assert_near(o.view(len(q), HEADS, -1), torch.cat(wanted))
        for request, count in work:
            request.done += 1 if mode.is_target_verify() else count

    def plain(self, layer, q, keys, seen):
        scale = 1 if layer.k_scale is None else layer.k_scale
        keys = (keys / scale).to(self.runner.kv_cache_dtype).double() * scale
        keys = keys.repeat_interleave(HEADS // keys.shape[1], 1)
        scores = torch.einsum("qhd,khd->hqk", q.double(), keys) * layer.scaling
        if layer.logit_cap:
            scores = layer.logit_cap * (scores / layer.logit_cap).tanh()
        key = torch.arange(len(keys), device=DEVICE)
        if layer.attn_type == AttentionType.ENCODER_ONLY:
            seen = torch.ones_like(seen)
        if layer.sliding_window_size >= 0:
            seen = seen & (key[-len(q) :, None] - key <= layer.sliding_window_size)
        if layer.use_irope:
            seen = seen & (key[-len(q) :, None] // 32 == key // 32)
        weights = scores.masked_fill(~seen, -torch.inf).exp()
        total = weights.sum(-1, keepdim=True) + (0 if self.sinks is None else self.sinks.exp()[:, None, None])
        return torch.einsum("hqk,khd->qhd", weights / total, self.values(keys))


def layer(number, **options):
    return RadixAttention(HEADS, 64, 0.125, 2, number, **options)


def test_the_plugin_adds_a_choice(server_args):
    assert "attnjit" in ATTENTION_BACKEND_CHOICES


@pytest.mark.parametrize("page_size", [1, 16])
def test_hundreds_of_steps(server_args, page_size):
    server_args()
    server = Server(runner_with("plain", page_size), [layer(0)])
    server.run(250)
    assert server.retractions > 0


def test_a_pool_for_windows_with_sinks(server_args):
    server_args()
    layers = [layer(0, sliding_window_size=20), layer(1, logit_cap=2.0)]
    Server(runner_with("window"), layers, torch.randn(HEADS, device=DEVICE)).run(50)


def test_chunks_and_encoders_deterministically(server_args):
    server_args(enable_deterministic_inference=True)
    Server(runner_with("plain"), [layer(0, use_irope=True), layer(1, attn_type=AttentionType.ENCODER_ONLY)]).run(30)


def test_an_fp8_cache(server_args):
    server_args()
    scaled = layer(0)
    scaled.k_scale = scaled.v_scale = torch.tensor(0.25, device=DEVICE)
    Server(runner_with("plain", 16, torch.float8_e4m3fn), [scaled]).run(40)


def test_trees_of_drafts(server_args):
    server_args(speculative_eagle_topk=2, speculative_num_draft_tokens=DRAFTS)
    Server(runner_with("plain"), [layer(0)]).run(60, verifies=True)


def test_latent_attention(server_args):
    server_args()
    Server(runner_with("latent", 16), [RadixAttention(HEADS, 576, 0.04, 1, 0, v_head_dim=512)]).run(30)


def test_a_prompt_that_no_pool_holds(server_args):
    server_args()
    server = Server(runner_with("latent"), [RadixAttention(HEADS, 576, 0.04, 1, 0, v_head_dim=512)])
    attnjit.allow_compiling(True)
    batch = server.batch_of(ForwardMode.EXTEND, [(Request(1, None, 30), 30)], None)
    q, k, v = (torch.randn(30, HEADS, width, device=DEVICE).bfloat16() for width in (192, 192, 128))
    server.backend.init_forward_metadata(batch)
    o = server.backend.forward(q, k, v, RadixAttention(HEADS, 192, 0.07, HEADS, 0, v_head_dim=128), batch, False)
    heads_first = (x.double().transpose(0, 1) for x in (q, k, v))
    wanted = torch.nn.functional.scaled_dot_product_attention(*heads_first, is_causal=True, scale=0.07)
    assert_near(o.view(v.shape), wanted.transpose(0, 1))


def test_what_is_not_supported_is_refused_at_the_start(server_args):
    server_args()
    runner = runner_with("plain")
    runner.is_draft_worker = True
    with pytest.raises(ValueError, match="speculative-draft-attention-backend"):
        ATTENTION_BACKENDS["attnjit"](runner)
