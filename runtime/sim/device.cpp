#include "runtime/sim/device.hpp"

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <mutex>
#include <thread>

#include "runtime/sim/block.hpp"
#include "support/arithmetic.hpp"
#include "support/log.hpp"

namespace attnjit::sim {
namespace {

class BankLedger {
 public:
  void add(const std::string& kernel, const BankCycles& cycles) {
    const std::scoped_lock lock(mutex_);
    for (const auto kind : {&BankCycles::reads, &BankCycles::writes}) {
      (totals_[kernel].*kind).needed += (cycles.*kind).needed;
      (totals_[kernel].*kind).conflicts += (cycles.*kind).conflicts;
    }
  }

  std::map<std::string, BankCycles> take() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(totals_, {});
  }

 private:
  std::mutex mutex_;
  std::map<std::string, BankCycles> totals_;
};

// Blocks start in the order of their indices, as on a GPU, and each multiprocessor holds one at a time. With clusters,
// the caller counts both the blocks and the multiprocessors in clusters.
void run_grid(Launch& launch, int blocks, int multiprocessors, BankLedger& ledger) {
  std::atomic<std::int64_t> next = 0;
  std::mutex mutex;
  std::exception_ptr failure;
  const auto multiprocessor = [&] {
    try {
      Block block(launch);
      for (std::int64_t index = next++; index < blocks && !launch.failed; index = next++)
        block.run(static_cast<int>(index));
      ledger.add(launch.code.kernel.name, block.bank_cycles());
    } catch (...) {
      const std::scoped_lock lock(mutex);
      if (!launch.failed.exchange(true)) failure = std::current_exception();
    }
    launch.signals.leave();
  };
  {
    std::vector<std::jthread> threads(std::min(blocks, multiprocessors));
    launch.signals.expect(static_cast<int>(threads.size()));
    for (std::jthread& thread : threads) thread = std::jthread(multiprocessor);
  }
  if (failure) std::rethrow_exception(failure);
}

class SimulatedModule final : public runtime::Module {
 public:
  SimulatedModule(const ir::Program& program, int multiprocessors, BankLedger& ledger)
      : multiprocessors_(multiprocessors), ledger_(ledger) {
    for (const ir::Kernel& kernel : program.kernels) codes_.emplace_back(kernel, *program.target);
  }

  void launch(const ir::RecipeValues& values, std::span<const runtime::Region> regions,
              Stream /*stream*/) const override {
    for (const Code& code : codes_) {
      const auto blocks = static_cast<int>(values(code.kernel.blocks));
      if (blocks == 0) continue;
      Launch launch(code, values, regions);
      const int cluster = code.kernel.cluster;
      run_grid(launch, blocks / cluster, ceil_div(multiprocessors_, cluster), ledger_);
    }
  }

 private:
  std::vector<Code> codes_;
  int multiprocessors_;
  BankLedger& ledger_;
};

class Simulator final : public runtime::Device {
 public:
  using Device::Device;

  std::string compile(const ir::Program& /*program*/) override { return {}; }

  std::unique_ptr<runtime::Module> load(const ir::Program& program, std::string /*binary*/) override {
    return std::make_unique<SimulatedModule>(program, info().multiprocessors, ledger_);
  }

  std::shared_ptr<void> allocate(std::size_t bytes) override {
    constexpr std::size_t alignment = 256;
    void* memory = nullptr;
    if (posix_memalign(&memory, alignment, bytes) != 0) device_error("{} can't allocate {} bytes", info().name, bytes);
    // These bytes are a NaN in every type of float but e4m3fnuz, so a kernel can't get away with assuming zeros. Only
    // the first 256 MiB are filled, so that the rest of a huge buffer stays unmapped.
    std::memset(memory, 0xff, std::min<std::size_t>(bytes, 1 << 28));
    return {memory, std::free};
  }

  std::shared_ptr<void> allocate_on(Stream /*stream*/, std::size_t bytes) override { return allocate(bytes); }

  void copy(void* destination, const void* source, std::size_t bytes, Stream /*stream*/) override {
    std::memcpy(destination, source, bytes);
  }

  void synchronize(Stream /*stream*/) override {}

  double time(const std::function<void()>& enqueue, Stream /*stream*/) override {
    const Stopwatch stopwatch;
    enqueue();
    return stopwatch.seconds();
  }

  std::map<std::string, BankCycles> take_bank_cycles() override { return ledger_.take(); }

 private:
  BankLedger ledger_;
};

}  // namespace

std::unique_ptr<runtime::Device> open_device(Target target, int multiprocessors) {
  if (multiprocessors < 1 || multiprocessors > max_multiprocessors) {
    refuse("multiprocessors is {}; the simulator takes 1 to {}", multiprocessors, max_multiprocessors);
  }
  return std::make_unique<Simulator>(DeviceInfo{.name = fmt::format("sim:{}", target.name()),
                                                .model = "simulator on the CPU",
                                                .target = target,
                                                .multiprocessors = multiprocessors,
                                                .simulated = true});
}

}  // namespace attnjit::sim
