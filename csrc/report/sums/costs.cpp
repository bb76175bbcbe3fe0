#include "report/sums/costs.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <unordered_map>
#include <utility>

namespace torch_nvtx::report {
namespace {

// The operators within one process's captures.
class CapturedOperators {
 public:
  CapturedOperators(const Events& events, const Process& process) {
    std::int64_t bytes = -1;  // of the next operator, if it is outermost and they are known
    for (const Point& point : captured_operations(events, process)) {
      if (point.kind == Point::kBytes) {
        bytes = point.value;
        continue;
      }
      if (bytes >= 0) {
        outermost_.emplace_back(point).value = std::exchange(bytes, -1);
      }
      if (point.status != Cost::kLight && point.status != Cost::kRecomputeFollows) {
        heavy_.push_back(point);
      }
    }
  }

  // Each may be null. The value of an outermost one is its bytes.
  [[nodiscard]] const Point* heavy_at(Launch made) const { return around(heavy_, made); }
  [[nodiscard]] const Point* outermost_at(Launch made) const { return around(outermost_, made); }

 private:
  static const Point* around(const std::vector<Point>& points, Launch made) {
    const auto next =
        first_from(points, std::pair(made.thread, made.time + 1),
                   [](const Point& each) { return std::pair(each.thread, each.time); });
    const Point* last = next != points.begin() ? &*std::prev(next) : nullptr;
    return last != nullptr && last->thread == made.thread && made.time <= last->end ? last
                                                                                    : nullptr;
  }

  std::vector<Point> heavy_;
  std::vector<Point> outermost_;
};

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
        const Process* maker = capturing_process(events_, work);
        maker != nullptr ? add_replayed(work, *maker) : add_launch(work);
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

  struct LastReplay {
    Time launch = kEarliest;
    std::size_t charge = 0;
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

  Charge& add_flops(const Point& operation, Index place, Index part) {
    Charge& charge = add(place, part);
    charge.flops = operation.cost->flops;
    charge.type = operation.cost->type;
    charge.has_unreadable_flops = operation.status == Cost::kUnreadable;
    charge.is_of_model = is_of_model(place);
    return charge;
  }

  // A captured operator counts once in each replay, with the first of its kernels.
  void add_replayed(const Work& work, const Process& maker) {
    const CapturedOperators& operators =
        captured_.try_emplace(&maker, events_, maker).first->second;
    const Launch made = events_.captured_nodes[work.node].made;
    const Point* heavy = operators.heavy_at(made);
    const Point* outermost = operators.outermost_at(made);
    const auto is_first_of = [&](const Point* operation) {
      return std::exchange(replayed_[operation].launch, work.launch.time) != work.launch.time;
    };
    const Traits traits = names_.of(work);
    if (heavy != nullptr && is_first_of(heavy)) {
      replayed_[heavy].charge = charges_.size();
      add_flops(*heavy, work.place, work.part);
    }
    if (heavy != nullptr && traits.has(Trait::kUsesTf32) && heavy->cost->type == kFloat32) {
      charges_[replayed_[heavy].charge].type = kTensorFloat32;
    }
    Charge& charge = add(work.place, work.part);
    charge.has_unknown_bytes = outermost == nullptr;
    charge.bytes = outermost != nullptr && is_first_of(outermost) ? outermost->value : 0;
    if (heavy != nullptr ? heavy->status == Cost::kUnknown
                         : traits.kernel_class <= KernelClass::kConvolution) {
      charge.uncounted = heavy != nullptr ? heavy->cost->name : work.name;
      charge.uncounted_time = work.end - work.start;
    }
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
    Charge& charge = add_flops(point, point.place, point.part);
    charge.is_of_model &= !is_recompute;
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
  std::unordered_map<const Process*, CapturedOperators> captured_;
  std::unordered_map<const Point*, LastReplay> replayed_;
  std::vector<Charge> charges_;
};

}  // namespace

std::vector<Charge> find_charges(const Events& events, const Names& names, const Coverage& coverage,
                                 const Placement& placement) {
  return coverage.has_operations ? Charges(events, names, coverage, placement).find()
                                 : std::vector<Charge>();
}

}  // namespace torch_nvtx::report
