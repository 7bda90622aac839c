#include "ir/operations.hpp"

#include <algorithm>
#include <array>

namespace attnjit::ir {
namespace {

using enum Effect;
constexpr bool whole_warp = true;

constexpr auto table = std::to_array<OpInfo>({
    {Op::copy, "copy", "A", "A", arithmetic},
    {Op::add, "add", "N", "NN", arithmetic},
    {Op::subtract, "subtract", "N", "NN", arithmetic},
    {Op::multiply, "multiply", "N", "NN", arithmetic},
    {Op::divide, "divide", "I", "II", arithmetic},
    {Op::remainder, "remainder", "I", "II", arithmetic},
    {Op::min, "min", "N", "NN", arithmetic},
    {Op::max, "max", "N", "NN", arithmetic},
    {Op::bit_and, "and", "B", "BB", arithmetic},
    {Op::bit_or, "or", "B", "BB", arithmetic},
    {Op::bit_xor, "xor", "B", "BB", arithmetic},
    {Op::shift_left, "shift_left", "I", "Ii", arithmetic},
    {Op::shift_right, "shift_right", "I", "Ii", arithmetic},
    {Op::rotate_left, "rotate_left", "i", "ii", arithmetic},
    // The operands are unsigned, and the result is their whole product.
    {Op::multiply_wide, "multiply_wide", "l", "ii", arithmetic},
    {Op::less, "less", "p", "NN", arithmetic},
    {Op::less_equal, "less_equal", "p", "NN", arithmetic},
    {Op::below, "below", "p", "II", arithmetic},
    {Op::equal, "equal", "p", "NN", arithmetic},
    {Op::not_equal, "not_equal", "p", "NN", arithmetic},
    {Op::select, "select", "N", "pNN", arithmetic},
    {Op::fma, "fma", "f", "fff", arithmetic},
    {Op::abs, "abs", "f", "f", arithmetic},
    {Op::exp2, "exp2", "f", "f", arithmetic},
    {Op::log2, "log2", "f", "f", arithmetic},
    {Op::reciprocal, "reciprocal", "f", "f", arithmetic},
    {Op::sqrt, "sqrt", "f", "f", arithmetic},
    {Op::tanh, "tanh", "f", "f", arithmetic, "", Feature::tanh},
    {Op::to_float, "to_float", "f", "I", arithmetic},
    // It rounds towards zero and saturates, and NaN gives zero.
    {Op::to_integer, "to_integer", "i", "f", arithmetic},
    {Op::bit_cast, "bit_cast", "w", "w", arithmetic},
    {Op::widen, "widen", "l", "i", arithmetic},
    {Op::narrow, "narrow", "i", "l", arithmetic},
    // In these two, the first operand becomes the low half of the result and the second the high half.
    {Op::concatenate, "concatenate", "l", "ii", arithmetic},
    {Op::pack, "pack", "i", "ff", arithmetic, "dtype"},

    // The first two operands, which must be within the range of fp8, become the result's two lowest bytes, and the
    // third operand's low half becomes its high half. Nothing else may use that operand, because ptxas 13 overwrites
    // it.
    {Op::push_bytes, "push_bytes", "i", "ffi", arithmetic, "dtype", Feature::fp8},
    {Op::unpack, "unpack", "f", "i", arithmetic, "dtype index"},
    // Each of the third operand's four lowest hexadecimal digits picks one of the first two operands' eight bytes.
    {Op::permute, "permute", "i", "iii", arithmetic},

    {Op::thread_index, "thread_index", "i", "", invariant},
    {Op::block_index, "block_index", "i", "", invariant},
    // Reading a parameter that is a tensor map gives the map's address.
    {Op::parameter, "parameter", "?", "", invariant, "index"},
    {Op::shared_base, "shared_base", "i", "", invariant},

    // Each lane gets the first operand of the lane that its second operand names.
    {Op::shuffle, "shuffle", "i", "ii", observes, "", Feature::indexed_shuffles, whole_warp},
    {Op::shuffle_xor, "shuffle_xor", "N", "N", observes, "index", Feature::core, whole_warp},
    {Op::broadcast, "broadcast", "N", "N", observes, "index", Feature::core, whole_warp},
    {Op::any, "any", "p", "p", observes, "", Feature::core, whole_warp},
    {Op::elect, "elect", "p", "", observes, "", Feature::election, whole_warp},
    {Op::sync_warp, "sync_warp", "", "", acts, "", Feature::core, whole_warp},

    // In the operations on memory, the first operand is an address. One or two bytes travel in the low end of a
    // register. A global load gives zeros where its predicate is false.
    {Op::load_global, "load_global", "w*", "lp", observes, "bytes"},
    // A peek is a global load that may run before `await_earlier`, and so may be out of date. No later load is answered
    // from what it read.
    {Op::peek_global, "peek_global", "w*", "lp", observes, "bytes", Feature::early_start},
    {Op::store_global, "store_global", "", "lpw*", acts, "bytes"},
    // Atomic adds go to global memory, and reach it in no particular order.
    {Op::atomic_add, "atomic_add", "", "lw*", acts, "dtype"},
    {Op::fetch_increment, "fetch_increment", "i", "l", acts},
    {Op::load_shared, "load_shared", "w*", "i", observes, "buffer bytes"},
    {Op::store_shared, "store_shared", "", "iw*", acts, "buffer bytes"},
    {Op::load_matrix, "load_matrix", "i*", "i", observes, "buffer transpose", Feature::matrix_loads, whole_warp},
    {Op::store_matrix, "store_matrix", "", "ii*", acts, "buffer transpose", Feature::store_matrix, whole_warp},

    // Each lane names four 16-bit elements. Lane l gets element l % 4 of lanes l / 16 · 16 + l / 4 % 4 + {0, 4, 8, 12}.
    {Op::load_transposed, "load_transposed", "ii", "i", observes, "buffer", Feature::transposing_reads, whole_warp},

    // The operands are a shared address, a global address, and how many of the `bytes` to read. The rest become zeros.
    {Op::copy_async, "copy_async", "", "ili", acts, "buffer bytes evict_first", Feature::async_copies},
    // The operands are a shared and a global address, which all lanes have in common; the lane's unsigned offset from
    // the global one; and whether to read or to give zeros. The lanes' bytes land side by side in shared memory.
    {Op::load_to_shared, "load_to_shared", "", "ilip", acts, "buffer bytes", Feature::warp_loads},
    // The operands are a shared address, a global address, and the mbarrier that counts the bytes as they arrive.
    {Op::bulk_load, "bulk_load", "", "ili", acts, "buffer bytes", Feature::tma},
    // The operands of a TMA load are a tensor map, four coordinates, a shared address and an mbarrier. A store has no
    // mbarrier, and a prefetch has no shared address either.
    {Op::tensor_load, "tensor_load", "", "liiiiii", acts, "buffer evict_first multicast", Feature::tma},
    {Op::tensor_store, "tensor_store", "", "liiiii", acts, "buffer", Feature::tma},
    {Op::tensor_prefetch, "tensor_prefetch", "", "liiii", acts, "", Feature::tma},
    // A prefetch brings the line at its address into L2, if the predicate holds.
    {Op::prefetch, "prefetch", "", "lp", acts, "", Feature::prefetches},
    {Op::commit, "commit", "", "", acts, "queue"},
    // A wait lasts until at most `count` of the queue's groups remain. For tensor stores, it only says that they have
    // read shared memory.
    {Op::wait, "wait", "", "", acts, "queue count"},
    // A proxy fence orders the thread's earlier accesses to shared memory before later ones by TMA and wgmma.
    {Op::proxy_fence, "proxy_fence", "", "", acts, "", Feature::proxy_fences},

    // The operands are the registers of A, B and C, in the fragments that the table of matrix instructions gives.
    {Op::mma, "mma", "ffff", "iiiiiiffff", observes, "dtype", Feature::deep_mma, whole_warp},
    {Op::shallow_mma, "shallow_mma", "ffff", "iiiffff", observes, "dtype", Feature::mma, whole_warp},
    // The operands are whether to accumulate, B's descriptor, and then A's descriptor or A's four registers. The
    // results are variables, which the instruction updates in place.
    {Op::wgmma, "wgmma", "f*", "pl?*", acts, "dtype transpose_a transpose", Feature::wgmma, whole_warp},
    {Op::wgmma_fence, "wgmma_fence", "", "", acts, "", Feature::wgmma, whole_warp},

    // The operands are the registers of C, and then those of the hardware's A and B. Their type and their number select
    // the row in the table of matrix instructions.
    {Op::mfma, "mfma", "ffff", "ffffi*", observes, "dtype", Feature::mfma, whole_warp},
    {Op::wmma, "wmma", "ffffffff", "ffffffffi*", observes, "dtype", Feature::wmma, whole_warp},

    // This takes `count` columns, and writes their address to shared memory. A block can do that only once.
    {Op::tcgen05_allocate, "tcgen05_allocate", "", "i", acts, "buffer count", Feature::tensor_memory, whole_warp},
    {Op::tcgen05_free, "tcgen05_free", "", "i", acts, "count", Feature::tensor_memory, whole_warp},
    // In these two, each lane moves consecutive columns of its own row, from the address on. They are over only after a
    // wait on their queue. A load's results are variables.
    {Op::tcgen05_load, "tcgen05_load", "w*", "i", acts, "", Feature::tensor_memory, whole_warp},
    {Op::tcgen05_store, "tcgen05_store", "", "iw*", acts, "", Feature::tensor_memory, whole_warp},
    // One lane starts a product with `count` columns. The operands are the result's address, whether to accumulate, B's
    // descriptor, and A's descriptor or address. A lane's products take effect in the order in which it starts them.
    {Op::tcgen05_mma, "tcgen05_mma", "", "ipl?", acts, "count dtype transpose_a transpose", Feature::tensor_memory},
    // This arrives at an mbarrier once all the lane's earlier products are over.
    {Op::tcgen05_commit, "tcgen05_commit", "", "i", acts, "buffer", Feature::tensor_memory},
    // A barrier orders accesses to tensor memory only if the one warp has the first of these before it, and the other
    // has the second after it.
    {Op::tcgen05_fence_before, "tcgen05_fence_before", "", "", acts, "", Feature::tensor_memory, whole_warp},
    {Op::tcgen05_fence_after, "tcgen05_fence_after", "", "", acts, "", Feature::tensor_memory, whole_warp},

    {Op::barrier_sync, "barrier_sync", "", "i", acts, "count", Feature::core, whole_warp},
    {Op::barrier_arrive, "barrier_arrive", "", "i", acts, "count", Feature::named_barriers, whole_warp},
    {Op::mbarrier_init, "mbarrier_init", "", "i", acts, "buffer count", Feature::transaction_barriers},
    {Op::mbarrier_arrive, "mbarrier_arrive", "", "i", acts, "buffer", Feature::transaction_barriers},
    // Each lane arrives once all its earlier `copy_async` have landed, and goes on without waiting for that.
    {Op::mbarrier_arrive_after_copies, "mbarrier_arrive_after_copies", "", "i", acts, "buffer",
     Feature::transaction_barriers, whole_warp},
    // This adds `bytes` to what the mbarrier waits for, and also arrives at it.
    {Op::mbarrier_expect, "mbarrier_expect", "", "i", acts, "buffer bytes", Feature::transaction_barriers},
    // This waits until the phase whose parity is the second operand has completed.
    {Op::mbarrier_wait, "mbarrier_wait", "", "ii", acts, "buffer", Feature::transaction_barriers},
    {Op::grow_registers, "grow_registers", "", "", acts, "count", Feature::register_reallocation, whole_warp},
    {Op::shrink_registers, "shrink_registers", "", "", acts, "count", Feature::register_reallocation, whole_warp},

    // This is a barrier for all threads of the cluster.
    {Op::sync_cluster, "sync_cluster", "", "", acts, "", Feature::clusters, whole_warp},
    // The first operand of these two is an address in the block's own shared memory. They act on the same place in the
    // block whose rank is the second operand, in the lanes where the third holds. An arrival first adds `bytes` to what
    // its mbarrier waits for. A store also takes an mbarrier, which counts the bytes of its four words as they arrive.
    {Op::peer_arrive, "peer_arrive", "", "iip", acts, "buffer bytes", Feature::clusters},
    {Op::peer_store, "peer_store", "", "iipiiiii", acts, "buffer bytes", Feature::clusters},

    // A signal adds its second operand to the counter at its first, once all writes that are ordered before it can be
    // seen by the whole device. A wait lasts until the counter, which all lanes agree on, has reached its second
    // operand. Only a block that is already running can be waited for.
    {Op::signal, "signal", "", "li", acts, "", Feature::signals},
    {Op::await_signals, "await_signals", "", "li", acts, "", Feature::signals, whole_warp},

    // A kernel with this instruction may start early. It waits here for all that is ahead of it in the stream, and lets
    // the next kernel start.
    {Op::await_earlier, "await_earlier", "", "", acts, "", Feature::early_start},
    // This lets the next kernel start without waiting for anything. That kernel still waits for the end of this one.
    {Op::allow_later, "allow_later", "", "", acts, "", Feature::early_start},

    // A group asks the compiler to put `count` instructions of the Unit `index` next. No matmul or access to memory
    // passes a scheduling fence, but arithmetic may.
    {Op::schedule_group, "schedule_group", "", "", acts, "index count", Feature::scheduling},
    {Op::schedule_fence, "schedule_fence", "", "", acts, "", Feature::scheduling},
    {Op::set_priority, "set_priority", "", "", acts, "index", Feature::scheduling},
    {Op::begin_if, "if", "", "p", acts, "uniform"},
    {Op::begin_else, "else", "", "", acts},
    {Op::end_if, "end_if", "", "", acts},
    {Op::begin_loop, "loop", "", "", acts},
    // All active lanes must agree on whether to leave the loop.
    {Op::break_if, "break_if", "", "p", acts},
    {Op::end_loop, "end_loop", "", "", acts},
    {Op::comment, "comment", "", "", acts},
});

static_assert(table.size() == static_cast<std::size_t>(Op::comment) + 1);
static_assert(std::ranges::is_sorted(table, {}, &OpInfo::op));

}  // namespace

const OpInfo& describe(Op op) { return table[static_cast<std::size_t>(op)]; }

}  // namespace attnjit::ir
