// The table of built-in tensors: all that validation, the kernels, the bindings and the command line know about each.
//
// This header includes nothing else of the library, so that the bindings and the command line can read it too.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace attnjit::attention {

/// The kinds of call that the library has.
enum class Job : std::uint8_t { forward, backward, block_mask, merge, append };

/// The two sides of the score matrix.
enum class Side : std::uint8_t { queries, keys };

constexpr Side other(Side side) { return side == Side::queries ? Side::keys : Side::queries; }

/// What the axes of a tensor are. A packed tensor has no batch axis, and its rows are those of all sequences.
enum class Axes : std::uint8_t {
  /// [batch, rows, heads, head_dim], with the rows and the heads of the tensor's side.
  key_matrix,
  /// The same, with `head_dim_v` columns.
  value_matrix,
  /// [batch, heads, queries]
  per_query,
  /// [batch + 1]
  boundaries,
  /// [batch]
  per_sequence,
  /// [batch, pages]
  pages,
  /// [heads]
  per_head,
  /// [1]
  number,
  /// Any shape that broadcasts to [batch, heads], with the heads of the tensor's side.
  head_planes,
  /// Any shape that broadcasts to [batch, heads, queries, keys].
  scores,
  /// Any shape that broadcasts to [batch, heads, blocks of queries, blocks of keys].
  blocks,
  /// [positions, pairs of columns]
  angles,
  /// [batch, keys, kv_heads], which is the shape of k without its last axis.
  per_key,
  /// [batch, rows], with the rows that are appended.
  per_new_row,
  /// [batch, queries, kv_heads or 1, entries]
  key_lists,
  /// [batch, keys, kv_heads, groups of columns], which is the shape of v with a shorter last axis.
  column_groups,
};

/// This many columns make one of the `column_groups`.
constexpr int descale_group = 128;

/// The types that a tensor may have.
enum class Types : std::uint8_t {
  /// These three are the types that the configuration gives. A job with no configuration takes any that it could give.
  of_q,
  of_kv,
  of_o,
  /// The 16-bit type that goes with q's, or f32.
  of_bias,
  /// f16, bf16 or f32.
  floats,
  /// i32 or i64.
  integers,
  /// The states of a block mask: i32 or boolean.
  states,
  f32,
  i32,
  i64,
  boolean,
};

enum class Access : std::uint8_t { read, write };

enum class Presence : std::uint8_t {
  /// The job does not take the tensor.
  never,
  required,
  /// The tensor may come and go between the calls of one plan.
  optional,
  /// Whether the tensor is given shapes the code, so a plan is made either with it or without it.
  extra,
};

/// What one job does with a tensor.
struct Role {
  Presence presence = Presence::never;
  Access access = Access::read;
};

/// Names a built-in tensor. The enumerators are in the order of the table's rows.
enum class TensorId : std::uint8_t {
  q,
  k,
  v,
  o,
  lse,
  lse_residual,
  dout,
  dlse,
  dq,
  dk,
  dv,
  dbias,
  dsinks,
  found_block_mask,
  cu_seqlens_q,
  cu_seqlens_k,
  seqlens_k,
  bias,
  mask,
  alibi_slopes,
  sinks,
  scale,
  seed,
  offset,
  block_mask,
  page_table,
  q_descale,
  k_descale,
  v_descale,
  o_a,
  lse_a,
  o_b,
  lse_b,
  new_k,
  new_v,
  cos,
  sin,
  rotated_q,
  query_sinks,
  dquery_sinks,
  seqlens_q,
  leftpad_k,
  k_token_descale,
  v_token_descale,
  slot_mapping,
  positions,
  q_rope,
  key_indices,
  k_rope,
  kv_group_descale,
};

struct TensorInfo {
  TensorId id;
  /// The name that users know. Tuning files and bundles hold it too, so it can never change.
  std::string_view name;
  Axes axes;
  Side side;
  Types types;
  /// One for each `Job`, in that order.
  std::array<Role, 5> roles;
  /// The tensor that holds this one's gradient in backward.
  std::optional<TensorId> gradient{};
  /// C, Python and files give the built-in tensors and a function's tensors in one list by name. If this is set, a
  /// function that indexes this name keeps it, and the call has no such built-in tensor. Every new row must set it,
  /// since a released program may already use the name.
  bool yields_name = false;

  constexpr Role role_in(Job job) const { return roles[static_cast<std::size_t>(job)]; }
  constexpr bool is_in(Job job) const { return role_in(job).presence != Presence::never; }
  /// Whether the name always means this tensor, in the jobs that take both it and functions.
  constexpr bool reserves_name() const {
    return !yields_name && (is_in(Job::forward) || is_in(Job::backward) || is_in(Job::block_mask));
  }
  constexpr bool is_matrix() const { return axes == Axes::key_matrix || axes == Axes::value_matrix; }
  /// Whether it says where each sequence's rows are, and how many.
  constexpr bool locates_sequences() const {
    return axes == Axes::boundaries || axes == Axes::per_sequence || axes == Axes::pages;
  }
};

inline constexpr auto tensor_table = [] {
  using enum TensorId;
  using enum Axes;
  using enum Side;
  using enum Types;
  // An input or an output is required. The prefix "o" marks an optional tensor, and "x" an extra one.
  constexpr Role no;
  constexpr Role in{Presence::required, Access::read};
  constexpr Role out{Presence::required, Access::write};
  constexpr Role o_in{Presence::optional, Access::read};
  constexpr Role o_out{Presence::optional, Access::write};
  constexpr Role x_in{Presence::extra, Access::read};
  constexpr Role x_out{Presence::extra, Access::write};
  constexpr bool yields = true;
  // clang-format off
  return std::to_array<TensorInfo>({
    // The five roles are those in forward, backward, find_block_mask, merge and append.
    {q, "q",                               key_matrix,   queries, of_q,     {in,    in,    in,    no,    x_in}, dq},
    {k, "k",                               key_matrix,   keys,    of_kv,    {in,    in,    in,    no,    out}, dk},
    {v, "v",                               value_matrix, keys,    of_kv,    {in,    in,    no,    no,    out}, dv},
    {o, "o",                               value_matrix, queries, of_o,     {out,   in,    no,    out,   no}, dout},
    {lse, "lse",                           per_query,    queries, f32,      {o_out, in,    no,    o_out, no}, dlse},
    {lse_residual, "lse_residual",         per_query,    queries, f32,      {o_out, o_in,  no,    no,    no}, {}, yields},
    {dout, "do",                           value_matrix, queries, of_o,     {no,    in,    no,    no,    no}},
    {dlse, "dlse",                         per_query,    queries, f32,      {no,    o_in,  no,    no,    no}},
    {dq, "dq",                             key_matrix,   queries, of_q,     {no,    out,   no,    no,    no}},
    {dk, "dk",                             key_matrix,   keys,    of_kv,    {no,    out,   no,    no,    no}},
    {dv, "dv",                             value_matrix, keys,    of_kv,    {no,    out,   no,    no,    no}},
    {dbias, "dbias",                       scores,       queries, of_bias,  {no,    x_out, no,    no,    no}},
    {dsinks, "dsinks",                     per_head,     queries, f32,      {no,    x_out, no,    no,    no}},
    {found_block_mask, "found_block_mask", blocks,       queries, i32,      {no,    no,    x_out, no,    no}},
    {cu_seqlens_q, "cu_seqlens_q",         boundaries,   queries, integers, {x_in,  x_in,  x_in,  no,    x_in}},
    {cu_seqlens_k, "cu_seqlens_k",         boundaries,   keys,    integers, {x_in,  x_in,  x_in,  no,    no}},
    {seqlens_k, "seqlens_k",               per_sequence, keys,    integers, {x_in,  x_in,  x_in,  no,    x_in}},
    {bias, "bias",                         scores,       queries, of_bias,  {x_in,  x_in,  x_in,  no,    no}, dbias},
    {mask, "mask",                         scores,       queries, boolean,  {x_in,  x_in,  x_in,  no,    no}},
    {alibi_slopes, "alibi_slopes",         head_planes,  queries, f32,      {x_in,  x_in,  x_in,  no,    no}},
    {sinks, "sinks",                       per_head,     queries, f32,      {x_in,  x_in,  x_in,  no,    no}, dsinks},
    {scale, "scale",                       number,       queries, f32,      {x_in,  x_in,  x_in,  no,    no}},
    {seed, "seed",                         number,       queries, i64,      {x_in,  x_in,  x_in,  no,    no}},
    {offset, "offset",                     number,       queries, i64,      {x_in,  x_in,  x_in,  no,    no}},
    {block_mask, "block_mask",             blocks,       queries, states,   {x_in,  x_in,  x_in,  no,    no}},
    {page_table, "page_table",             pages,        keys,    integers, {x_in,  no,    x_in,  no,    x_in}},
    {q_descale, "q_descale",               head_planes,  keys,    f32,      {x_in,  no,    x_in,  no,    no}},
    {k_descale, "k_descale",               head_planes,  keys,    f32,      {x_in,  no,    x_in,  no,    x_in}},
    {v_descale, "v_descale",               head_planes,  keys,    f32,      {x_in,  no,    x_in,  no,    x_in}},
    {o_a, "o_a",                           value_matrix, queries, of_o,     {no,    no,    no,    in,    no}},
    {lse_a, "lse_a",                       per_query,    queries, f32,      {no,    no,    no,    in,    no}},
    {o_b, "o_b",                           value_matrix, queries, of_o,     {no,    no,    no,    in,    no}},
    {lse_b, "lse_b",                       per_query,    queries, f32,      {no,    no,    no,    in,    no}},
    {new_k, "new_k",                       key_matrix,   queries, of_q,     {no,    no,    no,    no,    in}},
    {new_v, "new_v",                       value_matrix, queries, of_q,     {no,    no,    no,    no,    in}},
    {cos, "cos",                           angles,       queries, floats,   {no,    no,    no,    no,    x_in}},
    {sin, "sin",                           angles,       queries, floats,   {no,    no,    no,    no,    x_in}},
    {rotated_q, "rotated_q",               key_matrix,   queries, of_q,     {no,    no,    no,    no,    x_out}},
    {query_sinks, "query_sinks",           per_query,    queries, f32,      {x_in,  x_in,  x_in,  no,    no},
     dquery_sinks, yields},
    {dquery_sinks, "dquery_sinks",         per_query,    queries, f32,      {no,    x_out, no,    no,    no}, {}, yields},
    {seqlens_q, "seqlens_q",               per_sequence, queries, integers, {x_in,  x_in,  x_in,  no,    no}, {}, yields},
    {leftpad_k, "leftpad_k",               per_sequence, keys,    integers, {x_in,  no,    x_in,  no,    no}, {}, yields},
    {k_token_descale, "k_token_descale",   per_key,      keys,    f32,      {x_in,  no,    x_in,  no,    x_out}, {}, yields},
    {v_token_descale, "v_token_descale",   per_key,      keys,    f32,      {x_in,  no,    x_in,  no,    x_out}, {}, yields},
    {slot_mapping, "slot_mapping",         per_new_row,  queries, integers, {no,    no,    no,    no,    x_in}, {}, yields},
    {positions, "positions",               per_new_row,  queries, integers, {no,    no,    no,    no,    x_in}, {}, yields},
    {q_rope, "q_rope",                     key_matrix,   queries, of_q,     {x_in,  no,    x_in,  no,    no}, {}, yields},
    {key_indices, "key_indices",           key_lists,    queries, integers, {x_in,  x_in,  no,    no,    no}, {}, yields},
    {k_rope, "k_rope",                     key_matrix,   keys,    of_q,     {x_in,  no,    x_in,  no,    no}, {}, yields},
    {kv_group_descale, "kv_group_descale", column_groups, keys,   f32,      {x_in,  no,    x_in,  no,    no}, {}, yields},
  });
  // clang-format on
}();

static_assert(std::ranges::all_of(tensor_table, [](const TensorInfo& row) {
  return &tensor_table.at(static_cast<std::size_t>(row.id)) == &row;
}));
static_assert(std::ranges::count_if(tensor_table, &TensorInfo::reserves_name) == 28,
              "a new row must set yields_name, since a released program may give its name to a function's tensor");

constexpr const TensorInfo& describe(TensorId id) { return tensor_table[static_cast<std::size_t>(id)]; }
constexpr std::string_view name_of(TensorId id) { return describe(id).name; }

/// Returns null if no built-in tensor has this name.
constexpr const TensorInfo* find_tensor(std::string_view name) {
  const auto* found = std::ranges::find(tensor_table, name, &TensorInfo::name);
  return found == tensor_table.end() ? nullptr : found;
}

/// Returns the tensor whose gradient this one is, if it is a gradient.
constexpr std::optional<TensorId> differentiated(TensorId gradient) {
  const auto* found = std::ranges::find(tensor_table, gradient, &TensorInfo::gradient);
  return found == tensor_table.end() ? std::nullopt : std::optional(found->id);
}

}  // namespace attnjit::attention
