#include "launch/Recorder.h"

#include "interp/HostEvaluator.h"
#include "interp/Overlap.h"
#include "support/Elements.h"

#include "llvm/ADT/STLExtras.h"

#include <fmt/core.h>

namespace tkc::launch {
namespace {

/// The list runs on made-up addresses, so far apart that each tells which buffer it is in.
class StandIns {
public:
  /// For the next buffer, whose real address has this remainder by 16.
  uint64_t add(uint64_t address) {
    return bases_.emplace_back((bases_.size() + 1) * kSpacing + address % 16);
  }

  /// Negative strides reach below a buffer's stand-in.
  Recording::Address locate(uint64_t address) const {
    const size_t buffer =
        std::min<size_t>((address + kSpacing / 2) / kSpacing - 1, bases_.size() - 1);
    return {buffer, static_cast<int64_t>(address - bases_[buffer])};
  }

private:
  static constexpr uint64_t kSpacing = uint64_t{1} << 48;

  std::vector<uint64_t> bases_;
};

/// One argument of a device function, as `ir::deviceArguments` describes.
struct Argument {
  llvm::SmallVector<uint64_t, 1 + tk::kMaxRank> words;
  size_t addresses = 0; ///< So many of its first words are addresses.
  std::optional<tk::MapDescription> map;
  int slices = 0; ///< How many ranks its tensor lies across, if several.
  bool isEmpty = false;
};

template <class Job> Argument argumentOf(const Job &job, size_t addresses) {
  const auto words = std::bit_cast<std::array<uint64_t, sizeof job / sizeof(uint64_t)>>(job);
  return {{words.begin(), words.end()}, addresses};
}

/// The queue of `tk::Steps` that only takes notes.
class Noting {
public:
  static constexpr bool kQueues = true;

  Noting(int smCount, int ranks) : smCount_(smCount), ranks_(ranks) {}

  Recording recording;
  StandIns standIns;

protected:
  // NOLINTBEGIN(readability-identifier-naming): tk::Steps fixes these names.
  void add_time(float microseconds) { recording.microseconds += microseconds; }

  uint64_t place(const char *name, size_t offset, size_t bytes) {
    recording.temps.push_back({name, offset, bytes});
    return standIns.add(0);
  }

  void place_across(tk::Geometry &tensor, size_t offset, size_t bytes) {
    tensor.address = place(tensor.name, offset, bytes);
    recording.temps.back().across = true;
  }

  tk::Status queue_meeting(uint32_t signature, bool early) {
    recording.commands.emplace_back(
        Recording::Meet{{Device::kMeetKernel, tk::meet_shape(ranks_, early)}, signature, early});
    return {};
  }

  tk::Status queue_memset(uint64_t address, uint8_t byte, size_t bytes) {
    recording.commands.emplace_back(Recording::SetBytes{standIns.locate(address), byte, bytes});
    return {};
  }

  tk::Status queue_fill(const tk::FillJob &job) {
    static_assert(offsetof(tk::FillJob, address) == 0);
    return queue_launch({Device::kFillKernel, tk::kFillShape}, tk::fill_ctas(job, smCount_), false,
                        argumentOf(job, 1));
  }

  tk::Status queue_repack(const tk::RepackJob &job) {
    static_assert(offsetof(tk::RepackJob, from) == 0 &&
                  offsetof(tk::RepackJob, to) == sizeof(uint64_t));
    return queue_launch({Device::kRepackKernel, tk::kRepackShape},
                        static_cast<unsigned>(tk::repack_ctas(job)), false, argumentOf(job, 2));
  }

  /// A map holds an address, so it is encoded at each replay.
  static tk::Status encode(tk::MapDescription &map, const tk::MapDescription &description,
                           const char *) {
    map = description;
    return {};
  }

  tk::Status queue_launch(const Function &function, unsigned ctas, bool early,
                          llvm::ArrayRef<Argument> arguments) {
    Recording::Launch launch{function, ctas, early};
    for (const auto [index, argument] : llvm::enumerate(arguments)) {
      const size_t offset =
          llvm::alignTo(launch.bytes.size(), argument.map ? sizeof(CUtensorMap) : 1);
      launch.offsets.push_back(offset);
      launch.bytes.resize(offset + (argument.map ? sizeof(CUtensorMap) : 0));
      const auto *first = reinterpret_cast<const uint8_t *>(argument.words.data());
      launch.bytes.insert(launch.bytes.end(), first, first + argument.words.size_in_bytes());
      if (argument.map)
        launch.patches.push_back({index, standIns.locate(argument.map->address), argument.map});
      for (size_t word = 0; word < argument.addresses; ++word)
        launch.patches.push_back(
            {index, standIns.locate(argument.words[word]), {}, {}, word * sizeof(uint64_t)});
      if (argument.slices > 0) addSlices(launch, argument);
    }
    recording.commands.emplace_back(std::move(launch));
    return {};
  }
  // NOLINTEND(readability-identifier-naming)

private:
  /// The newest argument gains each rank's address, or becomes a map for each rank.
  static void addSlices(Recording::Launch &launch, const Argument &argument) {
    Recording::Launch::Patch patch = launch.patches.back();
    if (argument.map) {
      launch.patches.pop_back();
      launch.bytes.resize(launch.offsets.back());
    }
    for (int rank = 0; rank < argument.slices; ++rank) {
      if (!argument.isEmpty) patch.rank = rank;
      patch.offset = launch.bytes.size() - launch.offsets.back();
      launch.patches.push_back(patch);
      launch.bytes.resize(launch.bytes.size() + (argument.map ? sizeof(CUtensorMap) : 8));
    }
  }

  int smCount_, ranks_;
};

class Recorder final : public interp::CallEvaluator {
public:
  Recorder(const LaunchList &list, const BoundCall &call, Diagnostics &diagnostics)
      : CallEvaluator(call.binding, call.card.smCount(), diagnostics), kernel_(list.kernel()),
        list_(list), call_(call), tensors_(call.tensors),
        steps_(call.card.smCount(), kernel_.ranks) {
    for (interp::DeviceTensor &tensor : tensors_)
      tensor.address = steps_.standIns.add(tensor.address);
  }

  Recording take() {
    steps_.recording.workspaceBytes = steps_.workspace_bytes();
    steps_.recording.groupBytes = steps_.group_bytes();
    return std::move(steps_.recording);
  }

private:
  bool runWork(const ir::Op &op) override {
    if (op.is(ir::OpKind::Parameter)) {
      const int64_t index = op.integer(ir::Attr::Parameter);
      if (!interp::checkTensor(
              kernel_.parameters[index],
              interp::ownShape(kernel_.parameters[index], call_.binding.shapes[index]),
              tensors_[index].geometry, diagnostics_))
        return false;
      set(op.result(), tensors_[index]);
      if (op.has(ir::Attr::Constant)) steps_.recording.constants.push_back(index);
    }
    return llvm::all_of(list_.stepsAt(op), [&](const Step &step) {
      return std::visit([&](const auto &each) { return perform(each, op); }, step);
    });
  }

  tk::Geometry geometryOf(const ir::Value *tensor) const {
    tk::Geometry geometry = interp::runtimeGeometry(std::get<interp::DeviceTensor>(get(tensor)));
    geometry.name = tensor->name.c_str();
    geometry.across = kernel_.isAcross(tensor);
    return geometry;
  }

  bool succeeds(const tk::Status &status, const ir::Op &op) {
    return status.ok() || report(failure(status.message()), op.location);
  }

  /// Gives `tensor` the address and strides that a step chose.
  bool relocate(const ir::Value *tensor, interp::DeviceTensor before, const tk::Geometry &placed) {
    before.address = placed.address;
    std::copy_n(placed.strides, placed.rank, before.geometry.strides.begin());
    return set(tensor, before);
  }

  bool perform(const step::Repack &repack, const ir::Op &op) {
    tk::Geometry placed = geometryOf(repack.tensor);
    return succeeds(steps_.repack(placed, repack.unitAxis), op) &&
           relocate(repack.tensor, std::get<interp::DeviceTensor>(get(repack.tensor)), placed);
  }

  /// A variant is lowered for its tensors, unless it came as IR text that was lowered already.
  bool perform(const step::CheckLayout &layout, const ir::Op &op) {
    const auto [unitAxis, aligned, pitched] = layout.facts;
    if (tk::suits_layout(geometryOf(layout.tensor), unitAxis, aligned)) return true;
    diagnostics_.error(
        op.location, "wrong-tensor",
        fmt::format("`{}` lacks the layout for which the IR was lowered: axis {} dense{}",
                    kernel_.parameterOf(layout.tensor)->name, unitAxis,
                    aligned ? " and aligned to 16 bytes" : ""));
    return false;
  }

  bool perform(const step::Check &, const ir::Op &op) { return check(op); }

  bool perform(const step::AddTime &time, const ir::Op &) {
    steps_.recording.microseconds +=
        toDouble(bits(time.microseconds), time.microseconds->type.element);
    return true;
  }

  bool perform(const step::CountClusters &clusters, const ir::Op &op) {
    const auto positive = [&](const ir::Value *value) {
      return static_cast<int>(std::max<int64_t>(integer(value), 1));
    };
    int count = 0;
    return report(call_.card.residentClusters(positive(clusters.size), positive(clusters.ctasPerSm))
                      .moveInto(count),
                  op.location) &&
           set(clusters.count, static_cast<Bits>(count));
  }

  bool perform(const step::MakeTemp &temp, const ir::Op &op) {
    std::optional<Shape> shape = shapeOfTemp(op);
    if (!shape) return false;
    if (temp.across) shape->front() = 1;
    const interp::DeviceTensor tensor{TensorGeometry::dense(temp.tensor->type.element, *shape)};
    tk::Geometry placed = interp::runtimeGeometry(tensor);
    placed.name = temp.tensor->name.c_str();
    return succeeds(temp.across ? steps_.temp_across(placed)
                                : steps_.temp(placed, temp.pitchedAxis),
                    op) &&
           relocate(temp.tensor, tensor, placed);
  }

  bool perform(const step::FindFailure &failure, const ir::Op &) {
    return set(failure.tensor, interp::DeviceTensor{TensorGeometry::dense(ElementType::I32, {1}),
                                                    steps_.group_failed().address});
  }

  bool perform(const step::Meet &meet, const ir::Op &op) {
    std::vector<tk::Geometry> tensors;
    for (const ir::Value *tensor : meet.tensors) tensors.push_back(geometryOf(tensor));
    return succeeds(steps_.meet(meet.text.c_str(), meet.early, tensors), op);
  }

  bool perform(const step::Fill &fill, const ir::Op &op) {
    return succeeds(steps_.fill(geometryOf(fill.tensor), fill.bits), op);
  }

  bool perform(const step::ClearPadding &clear, const ir::Op &op) {
    return succeeds(steps_.clear_padding(geometryOf(clear.tensor)), op);
  }

  /// The map's value is its position in `maps_`.
  bool perform(const step::MakeMap &map, const ir::Op &op) {
    set(map.map, Bits{maps_.size()});
    return succeeds(steps_.map(maps_.emplace_back(), geometryOf(map.tensor), map.layout), op);
  }

  bool perform(const step::Launch &launch, const ir::Op &op) {
    std::vector<Argument> arguments;
    for (const ir::Value *value : launch.arguments) {
      Argument &argument = arguments.emplace_back();
      if (const auto *tensor = std::get_if<interp::DeviceTensor>(&get(value))) {
        argument = {{tensor->address}, 1};
        llvm::append_range(argument.words, tensor->geometry.strides);
      } else if (value->type.isScalar()) {
        argument.words = {bits(value)}; // A narrower one is read from the word's first bytes.
      } else {
        argument.map = maps_[bits(value)];
      }
      const ir::Value *tensor = argument.map ? value->def()->operand(0) : value;
      if (!tensor->type.isTensor() || !kernel_.reachesPeers(tensor)) continue;
      argument.slices = kernel_.ranks;
      argument.isEmpty = geometryOf(tensor).empty();
    }
    const Function function{launch.symbol, launch.shape, &op};
    return succeeds(steps_.run(function, integer(launch.ctas), arguments), op);
  }

  bool perform(const step::Print &, const ir::Op &op) {
    steps_.recording.commands.emplace_back(Recording::Print{printedLine(op)});
    return true;
  }

  const ir::Kernel &kernel_;
  const LaunchList &list_;
  const BoundCall &call_;
  llvm::SmallVector<interp::DeviceTensor, 8> tensors_; ///< At their stand-in addresses.
  tk::Steps<Noting> steps_;
  std::vector<tk::MapDescription> maps_;
};

} // namespace

std::optional<Recording> record(const LaunchList &list, const BoundCall &call,
                                Diagnostics &diagnostics) {
  Recorder recorder(list, call, diagnostics);
  return recorder.run(list.kernel().body) ? std::optional(recorder.take()) : std::nullopt;
}

Buffers addressesOf(llvm::ArrayRef<interp::DeviceTensor> tensors) {
  Buffers addresses;
  for (const interp::DeviceTensor &tensor : tensors) addresses.push_back(tensor.address);
  return addresses;
}

} // namespace tkc::launch
