#pragma once

#include <nvtx3/nvToolsExt.h>

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>

namespace torch_nvtx {

// An NVTX domain. Each is created once and never destroyed, since nsys counts a second creation
// as a second domain.
class Domain {
 public:
  // The empty name is NVTX's default domain.
  static Domain& named(const std::string& name);
  static Domain& unnamed();

  [[nodiscard]] const std::string& name() const { return name_; }

  // The tool hears of the domain on the first call. Empty if it has filtered the domain out, as
  // nsys does for --nvtx-domain-include. The calls below are for a domain that has a handle.
  std::optional<nvtxDomainHandle_t> handle() {
    if (!is_created_.load(std::memory_order_acquire)) {
      create();
    }
    return handle_ != nullptr || name_.empty() ? std::optional(handle_) : std::nullopt;
  }

  // Null once the domain holds too many strings; the caller then sends the text with each event.
  nvtxStringHandle_t register_string(const std::string& text, bool is_layer_name);

  // The number of the category with this name.
  std::uint32_t category(const std::string& name);

  // Gives the two phase categories their names in this domain.
  void name_phases();

 private:
  explicit Domain(std::string name) : name_(std::move(name)) {}
  void create();

  std::atomic<bool> is_created_{false};
  nvtxDomainHandle_t handle_ = nullptr;
  std::string name_;
  std::unordered_map<std::string, nvtxStringHandle_t> strings_;
  std::size_t messages_ = 0;
  std::unordered_map<std::string, std::uint32_t> categories_;
  bool phases_named_ = false;
};

}  // namespace torch_nvtx
