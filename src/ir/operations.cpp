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
    {Op::multiply_wide, "multiply_wide", "l", "ii", arithmetic},  // unsigned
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
    {Op::bit_cast, "bit_cast", "w", "w", arithmetic},
    {Op::widen, "widen", "l", "i", arithmetic},
    {Op::narrow, "narrow", "i", "l", arithmetic},
    {Op::concatenate, "concatenate", "l", "ii", arithmetic},  // low, high
    {Op::pack, "pack", "i", "ff", arithmetic, "dtype"},       // low, high

    // Two floats that are within range become the lowest bytes, and the third operand's low half moves up.
    // Nothing else may use that operand: ptxas 13 overwrites it.
    {Op::push_bytes, "push_bytes", "i", "ffi", arithmetic, "dtype", Feature::fp8},
    {Op::unpack, "unpack", "f", "i", arithmetic, "dtype index"},
    // Each of the third operand's four lowest hexadecimal digits picks one of the others' eight bytes.
    {Op::permute, "permute", "i", "iii", arithmetic, "", Feature::byte_permutes},

    {Op::thread_index, "thread_index", "i", "", invariant},
    {Op::block_index, "block_index", "i", "", invariant},
    {Op::parameter, "parameter", "?", "", invariant, "index"},  // of a tensor map, its address
    {Op::shared_base, "shared_base", "i", "", invariant},

    {Op::shuffle, "shuffle", "i", "ii", observes, "", Feature::indexed_shuffles,
     whole_warp},  // from the lane that it names
    {Op::shuffle_xor, "shuffle_xor", "N", "N", observes, "index", Feature::core, whole_warp},
    {Op::broadcast, "broadcast", "N", "N", observes, "index", Feature::core, whole_warp},
    {Op::any, "any", "p", "p", observes, "", Feature::core, whole_warp},
    {Op::elect, "elect", "p", "", observes, "", Feature::election, whole_warp},
    {Op::sync_warp, "sync_warp", "", "", acts, "", Feature::core, whole_warp},

    // The first operand is an address. One or two bytes travel in the low end of a register.
    {Op::load_global, "load_global", "w*", "lp", observes, "bytes"},  // zeros where the predicate is false
    // The same, but it may pass `await_earlier` and be out of date. No later load is answered from what it read.
    {Op::peek_global, "peek_global", "w*", "lp", observes, "bytes", Feature::early_start},
    {Op::store_global, "store_global", "", "lpw*", acts, "bytes"},
    {Op::atomic_add, "atomic_add", "", "lw*", acts, "dtype"},  // to global memory, in no particular order
    {Op::fetch_increment, "fetch_increment", "i", "l", acts},
    {Op::load_shared, "load_shared", "w*", "i", observes, "buffer bytes"},
    {Op::store_shared, "store_shared", "", "iw*", acts, "buffer bytes"},
    {Op::load_matrix, "load_matrix", "i*", "i", observes, "buffer transpose", Feature::matrix_loads, whole_warp},
    {Op::store_matrix, "store_matrix", "", "ii*", acts, "buffer transpose", Feature::store_matrix, whole_warp},

    // Each lane names four 16-bit elements. Lane l gets element l % 4 of lanes l / 16 · 16 + l / 4 % 4 + {0, 4, 8, 12}.
    {Op::load_transposed, "load_transposed", "ii", "i", observes, "buffer", Feature::transposing_reads, whole_warp},

    // Shared address, global address, and how many of the 16 bytes to read; the rest become zeros.
    {Op::copy_async, "copy_async", "", "ili", acts, "buffer evict_first", Feature::async_copies},
    // Shared and global address, both the warp's; the lane's unsigned offset from the second; whether to read or to
    // give zeros. The lanes' bytes land side by side.
    {Op::load_to_shared, "load_to_shared", "", "ilip", acts, "buffer bytes", Feature::warp_loads},
    // Shared address, global address, barrier.
    {Op::bulk_load, "bulk_load", "", "ili", acts, "buffer bytes", Feature::tma},
    // Tensor map, four coordinates, shared address, barrier.
    {Op::tensor_load, "tensor_load", "", "liiiiii", acts, "buffer", Feature::tma},
    {Op::tensor_store, "tensor_store", "", "liiiii", acts, "buffer", Feature::tma},
    {Op::tensor_prefetch, "tensor_prefetch", "", "liiii", acts, "", Feature::tma},
    {Op::prefetch, "prefetch", "", "lp", acts, "", Feature::prefetches},  // a line into L2, if the predicate holds
    {Op::commit, "commit", "", "", acts, "queue"},
    {Op::wait, "wait", "", "", acts, "queue count"},  // until at most `count` groups remain
    // A wait only says that tensor stores have read shared memory. This one says that they have written global memory.
    {Op::proxy_fence, "proxy_fence", "", "", acts, "", Feature::proxy_fences},

    // A, B and C in the fragments of `warp_mma`. With f32, a register holds the TF32 of one element instead of a pair.
    // With fp8 it holds four neighbours along k, which is twice as deep.
    {Op::mma, "mma", "ffff", "iiiiiiffff", observes, "dtype", Feature::mma, whole_warp},
    // Whether to accumulate, B's descriptor, then A's descriptor or four registers. Updates its results in place.
    {Op::wgmma, "wgmma", "f*", "pl?*", acts, "dtype transpose_a transpose", Feature::wgmma, whole_warp},
    {Op::wgmma_fence, "wgmma_fence", "", "", acts, "", Feature::wgmma, whole_warp},

    // C, A and B of a 16×16 product. A and B are two registers each for a depth of 16, or four for 32; with f32, one
    // for a depth of 4; with fp8, two for 32.
    {Op::mfma, "mfma", "ffff", "ffffi*", observes, "dtype", Feature::mfma, whole_warp},

    {Op::barrier_sync, "barrier_sync", "", "i", acts, "count", Feature::core, whole_warp},
    {Op::barrier_arrive, "barrier_arrive", "", "i", acts, "count", Feature::named_barriers, whole_warp},
    {Op::mbarrier_init, "mbarrier_init", "", "i", acts, "buffer count", Feature::transaction_barriers},
    {Op::mbarrier_arrive, "mbarrier_arrive", "", "i", acts, "buffer", Feature::transaction_barriers},
    {Op::mbarrier_expect, "mbarrier_expect", "", "i", acts, "buffer bytes",
     Feature::transaction_barriers},                                                                // and arrives
    {Op::mbarrier_wait, "mbarrier_wait", "", "ii", acts, "buffer", Feature::transaction_barriers},  // for a parity
    {Op::grow_registers, "grow_registers", "", "", acts, "count", Feature::register_reallocation, whole_warp},
    {Op::shrink_registers, "shrink_registers", "", "", acts, "count", Feature::register_reallocation, whole_warp},

    // A kernel with this may start early. It waits here for all that is ahead of it in the stream, and lets the next
    // start.
    {Op::await_earlier, "await_earlier", "", "", acts, "", Feature::early_start},

    // The compiler should put `count` instructions of the Unit `index` next. No matmul or access to memory passes a
    // fence, but arithmetic may.
    {Op::schedule_group, "schedule_group", "", "", acts, "index count", Feature::scheduling},
    {Op::schedule_fence, "schedule_fence", "", "", acts, "", Feature::scheduling},
    {Op::set_priority, "set_priority", "", "", acts, "index", Feature::scheduling},
    {Op::begin_if, "if", "", "p", acts, "uniform"},
    {Op::begin_else, "else", "", "", acts},
    {Op::end_if, "end_if", "", "", acts},
    {Op::begin_loop, "loop", "", "", acts},
    {Op::break_if, "break_if", "", "p", acts},  // the active lanes must agree
    {Op::end_loop, "end_loop", "", "", acts},
    {Op::comment, "comment", "", "", acts},
});

static_assert(table.size() == static_cast<std::size_t>(Op::comment) + 1);
static_assert(std::ranges::is_sorted(table, {}, &OpInfo::op));

}  // namespace

const OpInfo& describe(Op op) { return table[static_cast<std::size_t>(op)]; }

}  // namespace attnjit::ir
