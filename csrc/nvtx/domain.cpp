// No call into the tool is made under the lock. The tool may hold a lock of its own across fork(),
// and a fork takes the two in any order.
#include "nvtx/domain.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <thread>

#include "nvtx/fork_safe_mutex.h"
#include "nvtx/hot_path.h"

namespace torch_nvtx {
namespace {

// NVTX cannot unregister a string, so messages made at run time get a small allowance.
constexpr std::size_t kMaxMessages = 4096;
constexpr std::size_t kMaxMessageBytes = 1024;
constexpr std::size_t kMaxStrings = 1U << 20U;

// Made as the library loads. A child would inherit a local static that is half made, and hang on
// it.
const auto own_domains = [] {  // NOLINT(bugprone-throwing-static-initialization,cert-err58-cpp)
  std::array<Domain*, wire::kDescriptions.size()> domains{};
  std::transform(wire::kDescriptions.begin(), wire::kDescriptions.end(), domains.begin(),
                 [](const wire::Description& each) { return &Domain::named(each.domain); });
  return domains;
}();

}  // namespace

[[gnu::noinline]] Domain& Domain::named(const std::string& name) {
  // Never freed: autograd's threads outlive static destructors.
  static auto& domains = *new std::unordered_map<std::string, Domain*>;
  const std::scoped_lock lock(fork_safe_mutex<Domain>());
  Domain*& domain = domains[name];
  if (domain == nullptr) {
    domain = new Domain(name);
  }
  return *domain;
}

Domain& Domain::of(wire::Meaning meaning) {
  return *own_domains[static_cast<std::size_t>(meaning)];
}

// One thread of each process creates it. A child takes over from a thread that it does not have.
TORCH_NVTX_SIDE_PATH void Domain::create() {
  const pid_t process = getpid();
  if (creator_.exchange(process) != process && !is_created_.load(std::memory_order_acquire)) {
    handle_ = name_.empty() ? nullptr : nvtxDomainCreateA(name_.c_str());
    is_created_.store(true, std::memory_order_release);
  }
  while (!is_created_.load(std::memory_order_acquire)) {
    std::this_thread::yield();
  }
}

nvtxStringHandle_t Domain::register_string(const std::string& text, bool is_own) {
  std::unique_lock lock(fork_safe_mutex<Domain>());
  auto found = strings_.find(text);
  if (found == strings_.end()) {
    const bool has_room = is_own ? strings_.size() < kMaxStrings
                                 : messages_ < kMaxMessages && text.size() <= kMaxMessageBytes;
    if (!has_room) {
      return nullptr;
    }
    messages_ += is_own ? 0 : 1;
    found = strings_.emplace(text, nullptr).first;
  }
  auto& [kept_text, handle] = *found;
  if (handle == nullptr) {
    lock.unlock();
    auto* const registered = nvtxDomainRegisterStringA(handle_, kept_text.c_str());
    lock.lock();
    handle = registered;
  }
  return handle;
}

std::uint32_t Domain::name_category(Categories& known, std::uint32_t first,
                                    const std::string& name) {
  std::unique_lock lock(fork_safe_mutex<Domain>());
  const auto [entry, is_new] =
      known.try_emplace(name, first + static_cast<std::uint32_t>(known.size()));
  const auto& [kept_name, number] = *entry;
  lock.unlock();
  if (is_new) {
    nvtxDomainNameCategoryA(handle_, number, kept_name.c_str());
  }
  return number;
}

std::uint32_t Domain::category(const std::string& name) {
  return name_category(categories_, wire::kFirstNamedCategory, name);
}

void Domain::state_fact(const std::string& text) {
  name_category(facts_, wire::kFirstFactCategory, text);
}

void Domain::state_new_fact(const std::string& text) {
  const std::uint32_t count = ++new_facts_;
  if (count < wire::kMostFacts / 2) {
    nvtxDomainNameCategoryA(handle_, wire::kFirstFactCategory + wire::kMostFacts - count,
                            text.c_str());
  }
}

[[gnu::noinline]] std::uint32_t Domain::category(wire::Meaning meaning) {
  const std::uint32_t number = wire::category_of(meaning);
  const std::uint64_t bit = std::uint64_t{1} << static_cast<unsigned>(meaning);
  if (number != 0 && (named_meanings_.load(std::memory_order_relaxed) & bit) == 0 &&
      (named_meanings_.fetch_or(bit) & bit) == 0) {
    nvtxDomainNameCategoryA(handle_, number, wire::describe(meaning).name);
  }
  return number;
}

}  // namespace torch_nvtx
