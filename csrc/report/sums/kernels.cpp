#include "report/sums/kernels.h"

#include <algorithm>
#include <tuple>

namespace torch_nvtx::report {

KernelSums::KernelSums(const Strings& strings, const Coverage& coverage, const Placement& placement)
    : strings_(&strings), placement_(&placement) {
  for (const Work& work : coverage.work) {
    add(by_place_[work.place], {work.name, work.kernel_class, 1, work.end - work.start});
  }
}

void KernelSums::add(Sums& sums, const KernelSum& more) {
  KernelSum& sum = sums[std::uint64_t{more.name} << 8U | static_cast<unsigned>(more.kernel_class)];
  sum = {more.name, more.kernel_class, sum.calls + more.calls, sum.time + more.time};
  if (sum.time > kLatest) {
    throw BadProfile("its times add up to more than 70 years");
  }
}

std::vector<KernelSum> KernelSums::longest_first(const Sums& sums) const {
  std::vector<KernelSum> list;
  list.reserve(sums.size());
  for (const auto& [key, sum] : sums) {
    list.push_back(sum);
  }
  std::sort(list.begin(), list.end(), [this](const KernelSum& a, const KernelSum& b) {
    return std::tie(b.time, (*strings_)[a.name], a.kernel_class) <
           std::tie(a.time, (*strings_)[b.name], b.kernel_class);
  });
  return list;
}

std::vector<std::vector<KernelSum>> KernelSums::by_group(const std::vector<Index>& group_of,
                                                         std::size_t groups, bool own) const {
  const std::vector<Place>& places = placement_->places;
  std::vector<Sums> found(groups);
  for (const auto& [innermost, sums] : by_place_) {
    for (Index at = innermost; at != kNone; at = own ? kNone : places[at].outer) {
      const Index group = group_of.at(places[at].cell);
      if (group == kNone || (places[at].is_repeat && !own)) {
        continue;
      }
      for (const auto& [key, sum] : sums) {
        add(found.at(group), sum);
      }
    }
  }
  std::vector<std::vector<KernelSum>> lists(groups);
  std::transform(found.begin(), found.end(), lists.begin(),
                 [this](const Sums& sums) { return longest_first(sums); });
  return lists;
}

}  // namespace torch_nvtx::report
