// The Python extension module, whose functions _native.pyi documents.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <bit>

#include "python/native/devices.hpp"
#include "python/native/tensors.hpp"
#include "python/native/xla.hpp"

namespace attnjit::python {
namespace {

using namespace nb::literals;
using tools::Job;
using tools::TensorInfo;
using OptionalStream = std::optional<std::uintptr_t>;

void construct(Config* place, bool causal, std::string_view align, std::pair<int, int> window, int chunk,
               int block_size, std::optional<float> scale, float softcap, float dropout,
               const std::string& score_function, const std::string& mask_function, bool deterministic,
               bool batch_invariant, std::string_view schedule, int index_block) {
  Config config;
  config.mask = {causal, parse_align(align), {window.first, window.second}, chunk, block_size, index_block};
  config.scale = scale;
  config.softcap = softcap;
  config.dropout = dropout;
  config.score_function = score_function;
  config.mask_function = mask_function;
  config.deterministic = deterministic;
  config.batch_invariant = batch_invariant;
  config.schedule = parse_schedule(schedule);
  std::construct_at(place, std::move(config));
}

// Calls work(tensors, device, stream) without the GIL.
template <class Work>
void launch(const nb::dict& tensors, Outputs outputs, OptionalStream stream, Work work) {
  Borrowed borrowed(tensors, outputs, stream ? std::optional(std::bit_cast<Stream>(*stream)) : std::nullopt);
  const Device device = borrowed.device();
  Stream chosen = borrowed.stream();
  const nb::gil_scoped_release unlocked;
  work(borrowed, device, chosen);
}

template <auto Method, Job Kind, bool HeadsFirst = false>
void define_pass(nb::module_& module, const char* name) {
  const auto run = [](const Config& config, const nb::dict& tensors, nb::handle allocate, OptionalStream stream,
                      std::uint64_t seed, std::uint64_t offset, int margin) {
    launch(tensors, {Kind, &config}, stream, [&](Borrowed& borrowed, const Device& device, Stream chosen) {
      RunOptions options{.stream = chosen, .seed = seed, .offset = offset, .multiprocessor_margin = margin};
      if (!allocate.is_none()) {
        options.allocate = [&](std::size_t bytes) {
          const nb::gil_scoped_acquire locked;
          return borrowed.address_of(allocate((bytes + 3) / 4));
        };
      }
      if (HeadsFirst) borrowed.call.exchange_rows_and_heads();
      (borrowed.call.*Method)(device, config, options);
    });
  };
  module.def(name, run, "config"_a, "tensors"_a, "allocate"_a = nb::none(), "stream"_a = nb::none(), "seed"_a = 0,
             "offset"_a = 0, "multiprocessor_margin"_a = 0);
}

std::string tune(const Config& config, const nb::dict& tensors, int max_trials, OptionalStream stream) {
  Schedule schedule;
  const bool is_backward = tensors.contains(name_of(tools::TensorId::dout));
  launch(tensors, {is_backward ? Job::backward : Job::forward, &config}, stream,
         [&](Borrowed& borrowed, const Device& on, Stream chosen) {
           schedule = borrowed.call.tune(on, config, {chosen, max_trials}).schedule;
         });
  return to_string(schedule);
}

// A tensor's type, shape and strides, of which the last are missing if it is contiguous.
using Description = std::tuple<std::string, std::vector<std::int64_t>, std::optional<std::vector<std::int64_t>>>;

void warm_described(const std::vector<Config>& configs, const std::vector<std::map<std::string, Description>>& calls,
                    const std::string& device_name, bool interleaved) {
  const Device device = open_device(device_name);
  const nb::gil_scoped_release unlocked;
  std::vector<PlanRequest> requests;
  for (const auto& tensors : calls) {
    tools::NamedCall call;
    for (const auto& [name, description] : tensors) {
      const auto& [dtype, lengths, strides] = description;
      const Dims shape = lengths.empty() ? Dims{1} : Dims(lengths);
      call.add(name, {nullptr, parse_dtype(dtype), shape,
                      strides && !lengths.empty() ? Dims(*strides) : contiguous_strides(shape)});
    }
    call.invent_addresses();
    std::ranges::move(call.requests_up_to(device, configs, interleaved), std::back_inserter(requests));
  }
  warm(device, requests);
}

void write_all_requested(const std::filesystem::path& file, const std::vector<std::string>& targets,
                         const std::string& tuned_for) {
  std::vector<Target> parsed;
  std::ranges::transform(targets, std::back_inserter(parsed), Target::parse);
  const nb::gil_scoped_release unlocked;
  write_bundle(file, plans_requested(), parsed, {tuned_for});
}

std::string axis_letters(const TensorInfo& row) {
  const bool of_keys = row.side == attention::Side::keys;
  switch (row.axes) {
    using enum attention::Axes;
    case key_matrix:
    case value_matrix:
    case column_groups: return of_keys ? "bsk." : "bth.";
    case per_key: return "bsk";
    case per_query: return "bht";
    case key_lists: return "btk.";
    case per_sequence: return "b";
    case pages: return "b.";
    case per_head: return "h";
    case head_planes: return of_keys ? "bk" : "bh";
    case scores:
    case blocks: return "bh..";
    default: return "";
  }
}

void define_tensor_table(nb::module_& module) {
  const auto is_extra = [](const TensorInfo& row) {
    const auto [presence, access] = row.role_in(Job::forward);
    return presence == tools::Presence::extra && access == tools::Access::read;
  };
  const auto gradient = [](const TensorInfo& row) {
    return row.gradient ? std::optional(name_of(*row.gradient)) : std::nullopt;
  };
  nb::class_<TensorInfo>(module, "BuiltInTensor")
      .def_ro("name", &TensorInfo::name)
      .def_prop_ro("axes", axis_letters)
      .def_prop_ro("is_extra", is_extra)
      .def_prop_ro("is_float32", [](const TensorInfo& row) { return row.types == attention::Types::f32; })
      .def_prop_ro("gradient", gradient)
      .def_prop_ro("reserves_name", &TensorInfo::reserves_name)
      .def_ro("yields_name", &TensorInfo::yields_name);
  module.def("built_in_tensors",
             [] { return std::vector(attention::tensor_table.begin(), attention::tensor_table.end()); });
  module.def("indexed_tensors", indexed_tensors, "config"_a);
}

void define(nb::module_& module) {
  nb::set_leak_warnings(false);  // A framework may hold a Config until after the interpreter has gone.

  const nb::exception<Error> error(module, "Error", PyExc_RuntimeError);
  const nb::exception<UsageError> usage(module, "UsageError", nb::make_tuple(error, nb::handle(PyExc_ValueError)));
  const nb::exception<DeviceError> device(module, "DeviceError", error);
  const nb::exception<InternalError> internal(module, "InternalError", error);

  module.attr("__version__") = version();
  nb::class_<Config>(module, "Config")
      .def("__init__", construct, nb::kw_only(), "causal"_a = false, "align"_a = "bottom-right",
           "window"_a = std::pair(-1, -1), "chunk"_a = 0, "block_size"_a = Mask{}.block_size, "scale"_a = nb::none(),
           "softcap"_a = 0.0F, "dropout"_a = 0.0F, "score_function"_a = "", "mask_function"_a = "",
           "deterministic"_a = false, "batch_invariant"_a = false, "schedule"_a = "", "index_block"_a = 1);
  define_pass<&tools::NamedCall::forward, Job::forward>(module, "forward");
  define_pass<&tools::NamedCall::backward, Job::backward>(module, "backward");
  define_pass<&tools::NamedCall::forward, Job::forward, true>(module, "forward_heads_first");
  define_pass<&tools::NamedCall::backward, Job::backward, true>(module, "backward_heads_first");
  define_pass<&tools::NamedCall::find_block_mask, Job::block_mask>(module, "find_block_mask");

  const auto merge = [](const nb::dict& tensors, OptionalStream stream) {
    launch(tensors, {Job::merge}, stream,
           [](Borrowed& borrowed, const Device& on, Stream chosen) { borrowed.call.merge(on, chosen); });
  };
  const auto append = [](const nb::dict& tensors, bool interleaved, OptionalStream stream) {
    launch(tensors, {Job::append}, stream, [&](Borrowed& borrowed, const Device& on, Stream chosen) {
      borrowed.call.append(on, {chosen, interleaved});
    });
  };
  module.def("merge", merge, "tensors"_a, "stream"_a = nb::none());
  module.def("append", append, "tensors"_a, "interleaved"_a = false, "stream"_a = nb::none());
  module.def("tune", tune, "config"_a, "tensors"_a, "max_trials"_a = TuneOptions{}.max_trials, "stream"_a = nb::none());
  module.def("write_bundle", write_all_requested, "file"_a, "targets"_a, "tuned_for"_a = "");
  module.def("warm", warm_described, "configs"_a, "calls"_a, "device"_a, "interleaved"_a);
  module.def("load_bundle", load_bundle, "file"_a);
  module.def("allow_compiling", allow_compiling, "allowed"_a);
  module.def("simulate", set_simulated_target, "target"_a);
  module.def("can_open", can_open, "device"_a);
  module.def("widest_head", widest_head, "device"_a, "dtype"_a);
  const auto handler = [](const char* platform) { return nb::capsule(reinterpret_cast<void*>(xla_handler(platform))); };
  module.def("xla_handler", handler, "platform"_a);
  define_tensor_table(module);
}

}  // namespace
}  // namespace attnjit::python

NB_MODULE(_native, module) { attnjit::python::define(module); }  // NOLINT(performance-unnecessary-value-param)
