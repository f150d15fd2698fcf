// Runs PTX on the CPU, and reports the races, missing fences and deadlocks that a card would hide.
//
//   sim::Device device;
//   sim::Address x = device.allocate(bytes, "x");
//   if (auto fault = device.copyIn(x, host, bytes)) ...
//   auto module = sim::Module::parse(ptx);
//   if (auto fault = device.launch(*module, {.symbol = "scale", .grid = {4}, .block = {128},
//                                            .parameters = {sim::bytesOf(x)}}))
//     fmt::print(stderr, "{}", fault->render());
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace tkc::sim {

/// A device address. 0 is null.
using Address = uint64_t;

/// Where an instruction came from.
struct Place {
  /// From `.file` and `.loc`, outside every inlined call. Empty without line information.
  std::string file;
  int line = 0;
  int column = 0;
  /// The line of the PTX text, or 0 where no instruction is at fault.
  int ptxLine = 0;
};

/// Why a module was refused, or a launch stopped.
struct Fault {
  struct Note {
    std::string message;
    Place place;
  };

  /// A stable name, such as `shared-race` or `deadlock`. docs/simulator.md lists them.
  std::string name;
  std::string message;
  Place place;
  std::vector<Note> notes;

  /// `file:line: error: message [name]`, then a line for each note.
  std::string render() const;
};

/// Empty on success.
using Status = std::optional<Fault>;

/// A value, or the fault that prevented it.
template <typename T> class Result {
public:
  Result(T value) : state(std::move(value)) {}
  Result(Fault fault) : state(std::move(fault)) {}

  explicit operator bool() const { return state.index() == 0; }
  T &operator*() { return *std::get_if<0>(&state); }
  T *operator->() { return std::get_if<0>(&state); }
  const Fault &fault() const { return *std::get_if<1>(&state); }

private:
  std::variant<T, Fault> state;
};

/// What the real card of an architecture has.
struct Limits {
  uint32_t smCount = 0, threadsPerSm = 0;
  /// For one block: as usual, and with `Launch::allowsOversizedShared`.
  uint32_t sharedBytes = 0, oversizedSharedBytes = 0;
  uint32_t l2Bytes = 0;
  /// Of tensor memory, with an exclusive allocation.
  uint32_t tensorColumns = 0;
};

/// `architecture` is 90 for sm_90a.
Limits limitsOf(unsigned architecture);

struct Program;

/// Parsed and decoded PTX. Cheap to copy.
class Module {
public:
  /// Refuses malformed text. An unknown instruction is refused when its kernel is launched.
  static Result<Module> parse(std::string_view ptx);

  /// The symbols of the `.entry` functions, in order.
  std::vector<std::string> kernels() const;
  /// The size of each parameter of a kernel, or nothing if there is no such kernel.
  std::optional<std::vector<size_t>> parameterSizes(std::string_view symbol) const;
  /// How many blocks of a kernel one simulated SM holds at a time.
  Result<uint32_t> blocksPerSm(std::string_view symbol, uint32_t threads,
                               uint32_t dynamicSharedBytes) const;

private:
  friend class Device;
  std::shared_ptr<const Program> program;
};

/// The arguments of `cuTensorMapEncodeTiled`. Enumerators have the driver's values.
struct TensorMapSpec {
  // clang-format off
  enum class Type : uint8_t {
    U8, U16, U32, I32, U64, I64, F16, F32, F64, BF16, F32Ftz, TF32, TF32Ftz,
    U4, U4Padded,
  };
  // clang-format on
  enum class Swizzle : uint8_t { None, Bytes32, Bytes64, Bytes128, Bytes128Atom32 };

  Type type = Type::U8;
  uint32_t rank = 0;
  Address base = 0;
  /// In elements, innermost first.
  std::array<uint64_t, 5> extents = {};
  /// Of axes 1 and up: the innermost is dense.
  std::array<uint64_t, 4> strideBytes = {};
  std::array<uint32_t, 5> box = {};
  std::array<uint32_t, 5> elementStrides = {1, 1, 1, 1, 1};
  Swizzle swizzle = Swizzle::None;
  bool fillWithNaN = false;
};

/// Stands in for a `CUtensorMap`. Its bytes mean nothing to a real card.
using TensorMap = std::array<uint8_t, 128>;

/// Refuses what the driver refuses, and says which rule was broken.
Result<TensorMap> encodeTensorMap(const TensorMapSpec &spec);

struct Dim3 {
  uint32_t x = 1, y = 1, z = 1;

  uint64_t count() const { return uint64_t{x} * y * z; }
  bool operator==(const Dim3 &) const = default;
};

struct Launch {
  std::string symbol;
  /// `grid` counts blocks. A `cluster` of one yields to the kernel's `.reqnctapercluster`.
  Dim3 grid, block, cluster;
  uint32_t dynamicSharedBytes = 0;
  /// The bytes of each parameter, in order.
  std::vector<std::vector<uint8_t>> parameters;
  /// Launched with programmatic stream serialization: earlier kernels may still be running, so
  /// only reads of buffers that they do not write may precede `griddepcontrol.wait`.
  bool overlapsPrevious = false;
  /// The shared-memory mode that lets a Rubin block take most of the L1 cache.
  bool allowsOversizedShared = false;
  /// A multiple of `cluster` along x. The card runs some aligned groups of clusters as one of
  /// these.
  std::optional<Dim3> preferredCluster;
};

template <typename T> std::vector<uint8_t> bytesOf(const T &value) {
  const auto *bytes = reinterpret_cast<const uint8_t *>(&value);
  return {bytes, bytes + sizeof(T)};
}

struct Progress {
  uint64_t blocksDone = 0, blocks = 0;
  /// Counted once for a warp.
  uint64_t instructions = 0;
};

/// The work of the launches so far.
struct Counts {
  /// By opcode, with all its modifiers: how often a warp ran it in at least one lane.
  std::map<std::string, uint64_t> instructions;
  /// What bulk copies took from global memory. A multicast counts once.
  uint64_t bytesLoaded = 0;
};

struct Options {
  /// Picks the order of the warps, and when asynchronous work completes: as late as the program
  /// allows if `seed % 3` is 0, at once if it is 1, and at random if it is 2. Unless it is 0,
  /// an f32 product is also fused with the sums that use it, wherever ptxas may do that.
  uint64_t seed = 0;
  /// Few, so that a small case still wraps a persistent loop.
  uint32_t smCount = 4;
  /// Look for races and missing fences. Bounds, alignment and deadlocks are always checked.
  bool checkRaces = true;
  /// Also ask for the two `tcgen05.fence`s, which the PTX manual wants and CUTLASS leaves out.
  bool checkTensorFences = true;
  /// Stops a launch after this many instructions. 0 is no limit.
  uint64_t instructionLimit = 0;
  /// Called a few times a second during a long launch.
  std::function<void(const Progress &)> onProgress;
  /// Receives the text of device `printf`. The default writes it to standard output.
  std::function<void(std::string_view)> onPrint;
};

/// Simulated cards: the memory that they share, and the launches that run on them.
class Device {
public:
  explicit Device(Options options = {});
  ~Device();
  Device(const Device &) = delete;
  Device &operator=(const Device &) = delete;

  const Options &options() const;
  const Counts &counts() const;

  /// 256-byte aligned, filled with a junk pattern, and far from every other buffer. Faults call the
  /// buffer `name`. Returns 0 if the host has no room.
  Address allocate(size_t bytes, std::string name = {});
  /// An address through which `multimem` reaches `bytes` of each member. Returns 0 if one lacks
  /// them.
  Address multicast(std::vector<Address> members, size_t bytes, std::string name = {});
  [[nodiscard]] Status free(Address buffer);
  [[nodiscard]] Status copyIn(Address to, const void *from, size_t bytes);
  [[nodiscard]] Status copyOut(void *to, Address from, size_t bytes) const;
  [[nodiscard]] Status fill(Address to, uint8_t byte, size_t bytes);
  /// The host memory behind a range that lies inside one buffer, or null.
  uint8_t *hostPointer(Address address, size_t bytes) const;
  /// Makes the next launch take it that the kernel before it writes the buffer.
  void expectWriteAhead(Address buffer);
  /// The address of a module's `.global` or `.const` variable.
  Result<Address> variable(const Module &module, std::string_view name);

  /// Runs the whole grid, or up to its first fault.
  [[nodiscard]] Status launch(const Module &module, const Launch &launch);

  // Work can also be queued on the streams of several GPUs, which count from 0. `finish` then runs
  // it all together, and checks each access against all the others.

  [[nodiscard]] Status enqueue(uint32_t gpu, const Module &module, const Launch &launch);
  /// With no `byte`, it stands for the caller's own use of that memory, which stays as it is.
  [[nodiscard]] Status enqueueFill(uint32_t gpu, Address to, std::optional<uint8_t> byte,
                                   size_t bytes);
  [[nodiscard]] Status finish();

private:
  struct State;
  std::unique_ptr<State> state;
};

} // namespace tkc::sim
