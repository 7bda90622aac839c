// A call as C and Python make it: a list of tensors by name, which also give the configuration its types and head dims.
#pragma once

#include <algorithm>
#include <optional>
#include <utility>

#include "bindings/named_tensors.hpp"

namespace attnjit::tools {

/// Every method that hands the tensors to the library throws UsageError if the list holds one that the call has no
/// use for.
class NamedCall {
 public:
  NamedCall() { tensors_.reserve(12); }

  /// The name is not copied, so it must outlive this object.
  void add(std::string_view name, const Tensor& view) {
    if (std::ranges::count(tensors_, name, &Entry::name) > 0)
      throw UsageError("two tensors are named " + std::string(name));
    tensors_.push_back({name, view});
  }

  /// Gives an aligned address to each tensor that has none, for calls that look only at shapes and alignment. That of
  /// dv differs from the others, so that it isn't taken for a view of dk.
  void invent_addresses() {
    alignas(256) static char nowhere = 0;
    alignas(256) static char elsewhere = 0;
    for (Entry& entry : tensors_) {
      if (entry.view.data == nullptr) entry.view.data = entry.name == name_of(TensorId::dv) ? &elsewhere : &nowhere;
    }
  }

  /// Turns each matrix from [batch, heads, rows, head_dim] into the library's order. No function may have its name.
  void exchange_rows_and_heads() {
    for (auto& [name, view, taken] : tensors_) {
      const TensorInfo* row = view.shape.rank() == 4 ? attention::find_tensor(name) : nullptr;
      if (row == nullptr || !row->is_matrix()) continue;
      std::swap(view.shape[1], view.shape[2]);
      std::swap(view.strides[1], view.strides[2]);
    }
  }

  /// Returns the configuration with the types and the head dims that the tensors have.
  Config completed(Config config) {
    const auto columns = [](const Tensor& view) {
      return static_cast<int>(std::clamp<std::int64_t>(view.shape[view.shape.rank() - 1], -1, 1 << 30));
    };
    const Tensor q = take(TensorId::q);
    if (!q.given()) throw UsageError("there is no tensor named " + std::string(name_of(TensorId::q)));
    config.head_dim = columns(q);
    if (const Tensor rest = take(TensorId::q_rope);
        rest.given() && built_in(config, name_of(TensorId::q_rope)) != nullptr)
      config.head_dim = std::min(config.head_dim, 1 << 29) + columns(rest);
    config.dtype = q.dtype;
    if (const Tensor v = take(TensorId::v); v.given()) config.head_dim_v = columns(v);
    if (const DType dtype = take(TensorId::k).dtype; is_quantised(dtype)) config.kv_dtype = dtype;
    if (const Tensor o = take(TensorId::o); o.given() && o.dtype == DType::f32) config.out_dtype = o.dtype;
    return config;
  }

  /// Returns the list as `ForwardTensors` or `BackwardTensors`.
  template <class Tensors>
  Tensors as(const Config& config) {
    auto tensors = tensors_named<Tensors>(config, Finder{this});
    for (const auto& [name, tensor] : tensors.extras.tensors) {
      if (is_reserved(name, std::is_same_v<Tensors, ForwardTensors> ? Job::forward : Job::backward)) {
        throw UsageError("a function indexes '" + name +
                         "', but that name has a meaning of its own in a call; give the function's tensor another");
      }
    }
    check_all_taken();
    return tensors;
  }

  void forward(const Device& device, const Config& partial, const RunOptions& options) {
    const Config config = completed(partial);
    attnjit::forward(device, config, as<ForwardTensors>(config), options);
  }

  void backward(const Device& device, const Config& partial, const RunOptions& options) {
    const Config config = completed(partial);
    attnjit::backward(device, config, as<BackwardTensors>(config), options);
  }

  /// Tunes backward if the list holds the gradient of o, and otherwise forward. It saves the winner in the tuning file.
  Tuning tune(const Device& device, const Config& partial, const TuneOptions& options) {
    const Config config = completed(partial);
    read_tunings();  // This refuses a damaged tuning file before the search, and not after it.
    Tuning tuning = take(TensorId::dout).given() ? attnjit::tune(device, config, as<BackwardTensors>(config), options)
                                                 : attnjit::tune(device, config, as<ForwardTensors>(config), options);
    save_tuning(tuning);
    return tuning;
  }

  void find_block_mask(const Device& device, const Config& partial, const RunOptions& options) {
    const Config config = completed(partial);
    const Tensor found = take(TensorId::found_block_mask);
    attnjit::find_block_mask(device, config, as<ForwardTensors>(config), found, options);
  }

  void merge(const Device& device, Stream stream) { attnjit::merge(device, as<MergeTensors>(), {stream}); }

  void append(const Device& device, const AppendOptions& options) {
    attnjit::append(device, as<AppendTensors>(), options);
  }

  /// Returns requests for all the plans that calls up to this size need. The names say which job it is. A pass gets
  /// them for each of the configurations.
  std::vector<PlanRequest> requests_up_to(const Device& device, const std::vector<Config>& configs, bool interleaved) {
    if (has(TensorId::new_k) && !has(TensorId::o))
      return {PlanRequest::for_append(as<AppendTensors>(), {.interleaved = interleaved})};
    if (has(TensorId::o_a) && !has(TensorId::q)) return {PlanRequest::for_merge(as<MergeTensors>())};
    if (configs.empty()) throw UsageError("a call of forward or backward needs a configuration");
    std::vector<PlanRequest> requests;
    for (const Config& partial : configs) {
      NamedCall call = *this;
      const Config config = call.completed(partial);
      const auto add = [&]<class Tensors>(Pass pass, const Tensors& tensors) {
        Plan<Tensors>::check(device, config, tensors);
        for (const ProblemClass& problem : classify_up_to(tensors)) requests.emplace_back(config, pass, problem);
      };
      has(TensorId::dout) ? add(Pass::backward, call.as<BackwardTensors>(config))
                          : add(Pass::forward, call.as<ForwardTensors>(config));
    }
    return requests;
  }

 private:
  struct Entry {
    std::string_view name;
    Tensor view;
    bool taken = false;
  };

  struct Finder {
    NamedCall* call;
    Tensor operator()(std::string_view name) const { return call->take(name); }
  };

  template <class Tensors>
  Tensors as() {
    const auto tensors = tensors_named<Tensors>(Finder{this});
    check_all_taken();
    return tensors;
  }

  bool has(TensorId id) const { return std::ranges::count(tensors_, name_of(id), &Entry::name) > 0; }
  Tensor take(TensorId id) { return take(name_of(id)); }

  Tensor take(std::string_view name) {
    const auto found = std::ranges::find(tensors_, name, &Entry::name);
    if (found == tensors_.end()) return {};
    found->taken = true;
    return found->view;
  }

  // A function may index a built-in tensor only where both uses of the name mean the same: one that locates the
  // sequences, or a required input of forward. Any other would be applied as well as read, or written while it is read.
  // In backward, the gradient of a function's q would have the name of the built-in dq.
  static bool is_reserved(std::string_view name, Job job) {
    const TensorInfo* row = attention::find_tensor(name);
    if (row == nullptr || !row->reserves_name() || row->locates_sequences()) return false;
    const auto [presence, access] = row->role_in(job);
    if (job == Job::forward && presence == Presence::required && access == Access::read) return false;
    return row->is_in(job) || row->is_in(Job::block_mask);
  }

  void check_all_taken() const {
    const auto left = std::ranges::find(tensors_, false, &Entry::taken);
    if (left != tensors_.end())
      throw UsageError("this call takes no tensor named '" + std::string(left->name) +
                       "', and no function indexes one");
  }

  std::vector<Entry> tensors_;
};

}  // namespace attnjit::tools
