// One call of a generated host function: picks among the kernel's variants, and launches one.
#pragma once

#include "tk/arguments.h"
#include "tk/choice.h"
#include "tk/launch.h"
#include "tk/maths.cuh"

#include <tuple>

namespace tk {

using TensorRef = const Geometry &;

/// What the kernels were compiled for.
struct Architecture {
  const char *name;
  int capability;
  bool specific; ///< It runs on that one kind of card, not on later ones too.

  bool runs_on(const Card &card) const {
    return specific ? card.capability == capability : card.capability >= capability;
  }
};

namespace {

template <class... Parameters> struct Variant {
  int choice;
  bool general;
  const char *constants;
  Status (*plan)(Planner &, Parameters...);
  Status (*launch)(Launcher &, Parameters...);
  bool tuned = false; ///< It is only for the calls that were measured.
};

class Dispatcher {
public:
  /// Launches on `stream`.
  Dispatcher(Stream stream, const Options &options) : stream_(stream), options_(options) {}
  /// Only plans.
  explicit Dispatcher(const Options &options) : options_(options), launches_(false) {}
  explicit Dispatcher(const tk_options *options) {
    if (!options) return;
    stream_ = static_cast<Stream>(options->stream);
    options_.workspace = options->workspace;
    options_.workspace_bytes = options->workspace_bytes;
    if (options->pinned) options_.choice = options->choice;
    launches_ = !options->plan_only;
    c_options_ = options;
  }

  /// For a kernel that was compiled for several ranks. A plan needs no group.
  Status join(int ranks) {
    group_ = c_options_ ? c_options_->group : options_.group;
    if (!group_ && !launches_) return {};
    if (!group_ || group_->ranks != ranks || group_->rank < 0 || group_->rank >= ranks)
      return TK_INVALID("it was compiled for %d ranks, so its options must name a rank in a group "
                        "of that size",
                        ranks);
    return {};
  }
  int rank() const { return group_ ? group_->rank : 0; }

  /// For a kernel with `across` tensors: whether the group works, and this GPU can reach them all.
  template <class... Tensors> Status check_peers(const Tensors &...across) const {
    if (!launches_) return {};
    if (!group_->memory || !group_->failure)
      return TK_INVALID("the group needs its `memory` and its `failure` word");
    TK_TRY(group_status(*group_));
    TK_TRY(check_reachable("the failure word", group_->rank, group_->failure));
    for (int peer = 0; peer < group_->ranks; ++peer) {
      if (reinterpret_cast<uintptr_t>(group_->memory[peer]) % kWorkspaceAlignment != 0)
        return TK_INVALID("the group's memory is not aligned to %zu bytes", kWorkspaceAlignment);
      TK_TRY(check_reachable("the group's memory", peer, group_->memory[peer]));
      for (const Geometry *tensor : std::initializer_list<const Geometry *>{&across...}) {
        if (tensor->empty()) continue;
        TK_TRY(check_slice(tensor->name, tensor->address, peer, tensor->address_on(peer)));
        TK_TRY(check_reachable(tensor->name, peer, tensor->slices[peer]));
      }
    }
    return {};
  }

  /// Whether the current device runs code for `architecture`.
  bool runs(const Architecture &architecture) {
    return card_.find() && architecture.runs_on(card_);
  }

  /// Says that this variant was the fastest, on that card, for arguments that pass all `tests`. The
  /// first that applies counts, unless a later one is from a card of this one's name.
  void prefer(int variant, const char *card, int sm_count, std::initializer_list<bool> tests) {
    if (std::find(tests.begin(), tests.end(), false) != tests.end()) return;
    if (!card_.find() || card_.sm_count != sm_count) return;
    if (measured_on_ && (card_.is_named(measured_on_) || !card_.is_named(card))) return;
    preferred_ = variant;
    measured_on_ = card;
  }

  /// `variants` are in order of preference, with the general ones after the other choices.
  template <class Variant, size_t Count, class... Arguments>
  Status dispatch(const Architecture &architecture, const Variant (&variants)[Count],
                  const Arguments &...arguments) {
    TK_TRY(open(architecture));
    const Variant *best = nullptr;
    Status refusal;
    bool offered = false;
    bool measured = false;
    if (measured_on_) {
      const Variant &variant = variants[preferred_];
      Planner planner(card_, group_);
      measured = offered = options_.choice.value_or(variant.choice) == variant.choice &&
                           variant.plan(planner, arguments...) && !planner.declined;
      if (measured) best = take(variant, planner);
    }
    const bool pins_general = std::any_of(variants, variants + Count, [&](const Variant &variant) {
      return variant.general && options_.choice == variant.choice;
    });
    for (const Variant &variant : variants) {
      if (measured || variant.tuned) continue;
      // A general variant is the last resort. It stands in for a pinned choice that has none.
      const bool wanted = options_.choice.value_or(variant.choice) == variant.choice;
      const bool stands_in = variant.general && offered && refusal.ok() && !pins_general;
      if ((variant.general && best && !best->general) || !(wanted || stands_in)) continue;
      offered = true;
      Planner planner(card_, group_);
      if (const Status status = variant.plan(planner, arguments...); !status) {
        if (refusal) refusal = status;
      } else if (!planner.declined && (!best || beats(planner.estimate_us, plan_.estimate_us))) {
        best = take(variant, planner);
      }
    }
    if (!offered) return TK_INVALID("choice %d was not compiled", options_.choice.value_or(0));
    if (!best)
      return !refusal
                 ? refusal
                 : TK_INVALID("it was compiled only for row-major tensors aligned to 16 bytes");
    if (!launches_) return {};
    if (group_ && group_->memory && group_->memory_bytes < plan_.group_bytes)
      return TK_INVALID("it needs %zu bytes of the group's memory on each rank, but there are %zu",
                        plan_.group_bytes, group_->memory_bytes);
    if (options_.workspace && plan_.workspace_bytes > 0 && (overlaps_workspace(arguments) || ...))
      return TK_INVALID("the workspace overlaps one of the tensors");
    return with_workspace([&](void *workspace) {
      Launcher launcher(card_, group_, stream_, workspace);
      return best->launch(launcher, arguments...);
    });
  }

  Plan finish(const Status &status, const char *kernel) {
    if (!status) plan_ = Plan();
    plan_.status = status.within(kernel);
    return plan_;
  }

private:
  template <class Variant> const Variant *take(const Variant &variant, const Planner &planner) {
    plan_ = {{},
             planner.workspace_bytes(),
             variant.choice,
             variant.general,
             variant.constants,
             planner.estimate_us,
             planner.group_bytes()};
    return &variant;
  }

  template <class Pointer>
  static Status check_reachable(const char *name, int peer, Pointer pointer) {
    cudaPointerAttributes attributes{};
    if (cuda_status(cudaPointerGetAttributes(&attributes, pointer), "") && attributes.devicePointer)
      return {};
    return TK_INVALID("this GPU cannot reach %s on rank %d; map it, or enable peer access", name,
                      peer);
  }

  Status open(const Architecture &architecture) {
    TK_TRY(card_.find());
    if (architecture.runs_on(card_)) return {};
    return Status::failure(Status::Code::WrongDevice,
                           "it was compiled for %s, but device %d is sm_%d", architecture.name,
                           card_.ordinal, card_.capability);
  }

  template <class Scalar> static bool overlaps_workspace(const Scalar &) { return false; }
  bool overlaps_workspace(const Geometry &tensor) const {
    const size_t used = std::min(plan_.workspace_bytes, options_.workspace_bytes);
    Geometry bytes = shaped("", 8, {static_cast<int64_t>(used)});
    bytes.address = reinterpret_cast<uintptr_t>(options_.workspace);
    bytes.make_contiguous();
    return overlap(tensor, bytes);
  }

  template <class Use> Status with_workspace(const Use &use) const {
    const size_t bytes = plan_.workspace_bytes;
    if (bytes == 0) return use(nullptr);
    if (options_.workspace) {
      if (options_.workspace_bytes < bytes)
        return TK_INVALID("it needs %zu bytes of workspace, but got %zu", bytes,
                          options_.workspace_bytes);
      if (reinterpret_cast<uintptr_t>(options_.workspace) % kWorkspaceAlignment != 0)
        return TK_INVALID("the workspace is not aligned to %zu bytes", kWorkspaceAlignment);
      return use(options_.workspace);
    }
    void *workspace = nullptr;
    cudaMemPool_t pool = nullptr;
    TK_TRY(card_.workspace_pool(pool));
    TK_TRY(cuda_status(cudaMallocFromPoolAsync(&workspace, bytes, pool, stream_),
                       "cannot allocate workspace"));
    const Status used = use(workspace);
    const Status freed = cuda_status(cudaFreeAsync(workspace, stream_), "cannot free workspace");
    return used ? freed : used;
  }

  Stream stream_ = nullptr;
  Options options_;
  const tk_options *c_options_ = nullptr;
  const Group *group_ = nullptr;
  bool launches_ = true;
  int preferred_ = 0;
  const char *measured_on_ = nullptr;
  Card card_;
  Plan plan_;
};

} // namespace

/// What a C entry point returns. `report` may be null.
inline int report_plan(const Plan &plan, tk_report *report) {
  if (report) {
    *report = {plan.choice,          plan.general,     plan.constants,
               plan.workspace_bytes, plan.estimate_us, {}};
    std::snprintf(report->message, sizeof report->message, "%s", plan.status.message());
  }
  return static_cast<int>(plan.status.code());
}

} // namespace tk
