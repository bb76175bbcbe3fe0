#include "report/sums/tables.h"

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <unordered_map>
#include <utility>

#include "report/sums/forward_of_steps.h"

namespace torch_nvtx::report {
namespace {

// Makes a table of a list of events, which must outlive it.
template <typename Event>
class Builder {
 public:
  Builder(const Rank& rank, const std::vector<Event>& events) : events_(&events) {
    table_.places.resize(events.size());
    table_.steps.resize(events.size());
    for (std::size_t at = 0; at < events.size(); ++at) {
      table_.places[at] = events[at].place;
      table_.steps[at] = rank.coverage.step_of(events[at].part);
    }
  }

  template <typename Filter>
  Builder(const Rank& rank, const std::vector<Event>& events, Filter is_wanted)
      : events_(&events), chosen_(std::make_shared<std::vector<Index>>()) {
    for (Index index = 0; index < events.size(); ++index) {
      if (const Event& event = events[index]; is_wanted(event)) {
        chosen_->push_back(index);
        table_.places.push_back(event.place);
        table_.steps.push_back(rank.coverage.step_of(event.part));
      }
    }
  }

  template <typename ValueOf>
  void add(const std::string& name, const ValueOf& value_of) {
    table_.columns[name] = [events = events_, chosen = chosen_, value_of](Column& values) {
      for (std::size_t at = 0; at < values.size(); ++at) {
        if (values[at] != 0) {
          values[at] *= static_cast<double>(value_of((*events)[chosen ? (*chosen)[at] : at]));
        }
      }
    };
  }

  Table finish() { return std::move(table_); }

 private:
  const std::vector<Event>* events_;
  std::shared_ptr<std::vector<Index>> chosen_;  // null for all
  Table table_;
};

Table ranges_of(const Rank& rank) {
  const auto sign = [](const Visit& visit) { return visit.kind == Visit::kPause ? -1 : 1; };
  Builder table(rank, rank.placement.visits);
  table.add("is_call", [](const Visit& visit) { return visit.kind == Visit::kCall; });
  table.add("ns", [sign](const Visit& visit) { return sign(visit) * length_of(visit.span); });
  table.add("idle_ns", [sign, &rank](const Visit& visit) {
    return sign(visit) * rank.idle().all.overlap(visit.span);
  });
  table.add("memory_rise", [](const Visit& visit) { return visit.memory_rise; });
  return table.finish();
}

Table cpu_of(const Rank& rank) {
  Builder table(rank, rank.placement.stretches);
  table.add("ns", [](const Stretch& each) { return length_of(each.span) - each.waited; });
  table.add("communicates", [](const Stretch& each) { return each.communicates; });
  table.add("idle_for_launches_ns", [&rank](const Stretch& each) {
    const bool is_working = !each.communicates && 2 * each.waited < length_of(each.span);
    return is_working ? rank.idle().for_launches.overlap(each.span) : 0;
  });
  table.add("forward_of_step_ns", [forward = ForwardOfSteps(rank)](const Stretch& each) {
    return forward.time_in(each);
  });
  return table.finish();
}

Table work_of(const Rank& rank) {
  const auto is_autograds = [&rank](const Work& work) {
    return work.launch.thread != kNone && rank.events.threads[work.launch.thread].is_autograd;
  };
  Builder table(rank, rank.coverage.work);
  table.add("one", [](const Work& /*work*/) { return 1; });
  table.add("ns", [](const Work& work) { return work.end - work.start; });
  table.add("communicates", communicates);
  table.add("is_copy", [](const Work& work) { return work.is_copy; });
  table.add("is_host_copy", [&rank](const Work& work) {
    const Traits traits = rank.names.of(work);
    return traits.has(Trait::kToDevice) || traits.has(Trait::kToHost);
  });
  for (const auto& [name, precision] :
       {std::pair("is_float32_product", Precision::kFloat32),
        std::pair("is_tf32_product", Precision::kTf32),
        std::pair("is_float32_attention", Precision::kFloat32Attention)}) {
    table.add(name, [&rank, wanted = precision](const Work& work) {
      return rank.names.precision_of(work) == wanted;
    });
  }
  table.add("is_autograds_compute",
            [=](const Work& work) { return is_autograds(work) && !communicates(work); });
  table.add("forward_of_step_ns", [=, forward = ForwardOfSteps(rank)](const Work& work) {
    const bool is_forward = !is_autograds(work) && !communicates(work) &&
                            forward.holds(work.place, work.part, work.launch.time);
    return is_forward ? work.end - work.start : 0;
  });
  return table.finish();
}

Table syncs_of(const Rank& rank) {
  Builder table(rank, rank.coverage.points, [](const Point& p) { return p.kind == Point::kWait; });
  table.add("one", [](const Point& /*wait*/) { return 1; });
  table.add("ns", [](const Point& wait) { return wait.value; });
  // Without the wait, the CPU would have been ahead by no more than its length.
  table.add("idle_after_ns", [&rank](const Point& wait) {
    const Span gap = rank.idle().after(wait.end);
    return std::min(wait.value, length_of(gap) - rank.stopwatch().data_waits().overlap(gap));
  });
  return table.finish();
}

Table allocations_of(const Rank& rank) {
  Builder table(rank, rank.coverage.points,
                [](const Point& p) { return p.kind == Point::kMemory; });
  table.add("bytes", [&rank](const Point& point) {
    const MemoryEvent& event = rank.coverage.memory[static_cast<std::size_t>(point.value)];
    return event.kind == MemoryEvent::kChange ? event.bytes : 0;
  });
  return table.finish();
}

Table charges_of(const Rank& rank) {
  Builder table(rank, rank.charges());
  for (std::size_t type = 0; type < kNumberTypes; ++type) {
    table.add("flops_" + std::to_string(type),
              [type](const Charge& charge) { return charge.type == type ? charge.flops : 0; });
  }
  table.add("bytes", [](const Charge& charge) { return charge.bytes; });
  table.add("uncounted_ns", [](const Charge& charge) { return charge.uncounted_time; });
  table.add("has_unreadable_flops", [](const Charge& c) { return c.has_unreadable_flops; });
  table.add("has_unknown_bytes", [](const Charge& charge) { return charge.has_unknown_bytes; });
  table.add("is_of_model", [](const Charge& charge) { return charge.is_of_model; });
  return table.finish();
}

}  // namespace

Table table_of(const Rank& rank, std::string_view name) {
  static const std::map<std::string_view, Table (*)(const Rank&)> kMakers{
      {"ranges", ranges_of}, {"cpu", cpu_of},         {"work", work_of},
      {"syncs", syncs_of},   {"charges", charges_of}, {"allocations", allocations_of},
  };
  return kMakers.at(name)(rank);
}

}  // namespace torch_nvtx::report
