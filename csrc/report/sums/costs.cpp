#include "report/sums/costs.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

namespace torch_nvtx::report {
namespace {

class Charges {
 public:
  Charges(const Events& events, const Names& names, const Coverage& coverage,
          const Placement& placement)
      : events_(events), names_(names), coverage_(coverage), placement_(placement) {}

  std::vector<Charge> find() {
    auto point = coverage_.points.begin();
    const auto reach = [&](Time time) {
      for (; point != coverage_.points.end() && point->time <= time; ++point) {
        if (point->kind == Point::kOperation) {
          add_operation(*point);
        } else if (point->kind == Point::kBytes) {
          Charge& charge = add(point->place, point->part);
          charge.bytes = std::max<std::int64_t>(point->value, 0);
          charge.has_unknown_bytes = point->value < 0;
        }
      }
    };
    for (const Work& work : coverage_.work) {
      reach(work.launch.time);
      if (work.launch.thread != kNone &&
          names_.of(work).kernel_class != KernelClass::kCommunication) {
        add_launch(work);
      }
    }
    reach(kLatest);
    return std::move(charges_);
  }

 private:
  // The operators that a thread is in.
  struct Running {
    Time until = kEarliest;
    const Point* heavy = nullptr;   // the last that was counted, or should have been
    std::size_t charge = 0;         // its own
    bool awaits_template = false;   // Inductor says what a template computes just before it runs
    bool awaits_recompute = false;  // and likewise, that its backward repeats a part of forward
  };

  Charge& add(Index place, Index part) { return charges_.emplace_back(Charge{place, part}); }

  // An optimizer may call the model, through a closure.
  [[nodiscard]] bool is_of_model(Index place) const {
    const Phase phase = placement_.cell_at(place).phase;
    for (; place != kNone; place = placement_.places[place].outer) {
      const Row* row = placement_.row_at(place);
      if (row != nullptr && row->purpose == Purpose::kLayer) {
        break;
      }
      if (row != nullptr && row->purpose == Purpose::kOptimizer) {
        return false;
      }
    }
    return phase != kRecompute;
  }

  void add_operation(const Point& point) {
    Running& running = running_[point.thread];
    running.until = std::max(running.until, point.end);
    running.awaits_recompute |= point.status == Cost::kRecomputeFollows;
    if (point.status == Cost::kLight || point.status == Cost::kRecomputeFollows) {
      return;
    }
    const bool is_recompute = running.awaits_recompute;
    running = {running.until, &point, charges_.size(), true};
    Charge& charge = add(point.place, point.part);
    charge.flops = point.cost->flops;
    charge.type = point.cost->type;
    charge.has_unreadable_flops = point.status == Cost::kUnreadable;
    charge.is_of_model = !is_recompute && is_of_model(point.place);
    if (point.status == Cost::kUnknown) {
      // With a GPU, its time is that of its kernels.
      charge.uncounted = point.cost->name;
      charge.uncounted_time = coverage_.work.empty() ? point.end - point.time : 0;
    }
  }

  void add_launch(const Work& work) {
    Running& running = running_[work.launch.thread];
    const Traits traits = names_.of(work);
    const bool is_template =
        std::exchange(running.awaits_template, false) && traits.has(Trait::kTemplate);
    const Point* heavy = running.heavy;
    const bool is_in_heavy = heavy != nullptr && (work.launch.time <= heavy->end || is_template);
    if (is_in_heavy && traits.has(Trait::kUsesTf32) && heavy->cost->type == kFloat32) {
      charges_[running.charge].type = kTensorFloat32;
    }
    const bool is_heavy = traits.kernel_class <= KernelClass::kConvolution ||
                          events_.strings[work.name] == kWholeReplay;
    const bool is_uncounted = is_in_heavy ? heavy->status == Cost::kUnknown : is_heavy;
    const bool is_in_no_operator = work.launch.time > running.until;
    if (is_uncounted || is_in_no_operator) {
      Charge& charge = add(work.place, work.part);
      charge.has_unknown_bytes = is_in_no_operator;
      if (is_uncounted) {
        charge.uncounted = is_in_heavy ? heavy->cost->name : work.name;
        charge.uncounted_time = work.end - work.start;
      }
    }
  }

  const Events& events_;
  const Names& names_;
  const Coverage& coverage_;
  const Placement& placement_;
  std::unordered_map<Index, Running> running_;  // by thread
  std::vector<Charge> charges_;
};

}  // namespace

std::vector<Charge> find_charges(const Events& events, const Names& names, const Coverage& coverage,
                                 const Placement& placement) {
  return coverage.has_operations ? Charges(events, names, coverage, placement).find()
                                 : std::vector<Charge>();
}

}  // namespace torch_nvtx::report
