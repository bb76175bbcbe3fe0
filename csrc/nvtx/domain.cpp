#include "nvtx/domain.h"

#include "nvtx/fork_safe_mutex.h"
#include "nvtx/format.h"

namespace torch_nvtx {
namespace {

// NVTX cannot unregister a string, so messages made at run time get a small allowance.
constexpr std::size_t kMaxMessages = 4096;
constexpr std::size_t kMaxMessageBytes = 1024;
constexpr std::size_t kMaxStrings = 1U << 20U;

// Far above the numbers that people choose by hand.
constexpr std::uint32_t kFirstNamedCategory = 0x40000000;

}  // namespace

Domain& Domain::named(const std::string& name) {
  // Never freed: autograd's threads outlive static destructors.
  static auto& domains = *new std::unordered_map<std::string, Domain*>;
  const std::scoped_lock lock(fork_safe_mutex<Domain>());
  Domain*& domain = domains[name];
  if (domain == nullptr) {
    domain = new Domain(name);
  }
  return *domain;
}

void Domain::create() {
  const std::scoped_lock lock(fork_safe_mutex<Domain>());
  if (!is_created_.load(std::memory_order_relaxed)) {
    handle_ = name_.empty() ? nullptr : nvtxDomainCreateA(name_.c_str());
    is_created_.store(true, std::memory_order_release);
  }
}

Domain& Domain::unnamed() {
  static Domain& domain = named("");
  return domain;
}

nvtxStringHandle_t Domain::register_string(const std::string& text, bool is_layer_name) {
  const std::scoped_lock lock(fork_safe_mutex<Domain>());
  if (const auto found = strings_.find(text); found != strings_.end()) {
    return found->second;
  }
  const bool has_room = is_layer_name ? strings_.size() < kMaxStrings
                                      : messages_ < kMaxMessages && text.size() <= kMaxMessageBytes;
  if (!has_room) {
    return nullptr;
  }
  messages_ += is_layer_name ? 0 : 1;
  auto& [kept_text, handle] = *strings_.emplace(text, nullptr).first;
  handle = nvtxDomainRegisterStringA(handle_, kept_text.c_str());
  return handle;
}

std::uint32_t Domain::category(const std::string& name) {
  const std::scoped_lock lock(fork_safe_mutex<Domain>());
  const auto next = kFirstNamedCategory + static_cast<std::uint32_t>(categories_.size());
  const auto [entry, is_new] = categories_.try_emplace(name, next);
  if (is_new) {
    nvtxDomainNameCategoryA(handle_, next, entry->first.c_str());
  }
  return entry->second;
}

void Domain::name_phases() {
  const std::scoped_lock lock(fork_safe_mutex<Domain>());
  if (!phases_named_) {
    phases_named_ = true;
    nvtxDomainNameCategoryA(handle_, format::kForwardCategory, "forward");
    nvtxDomainNameCategoryA(handle_, format::kBackwardCategory, "backward");
  }
}

}  // namespace torch_nvtx
