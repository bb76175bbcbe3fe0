#include "autograd/profiler.h"

#include <ATen/record_function.h>

#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "autograd/core.h"

namespace torch_nvtx {
namespace {

void* begin_record_function(const char* name, std::int64_t number) {
  auto event = std::make_unique<at::RecordFunction>(at::RecordScope::USER_SCOPE);
  if (!event->isActive()) {
    return nullptr;
  }
  event->before(std::string(name), number);
  return event.release();
}

struct ProgramsRange final : at::ObserverContext {
  TorchNvtxAnnotation annotation{};
};

at::RecordFunctionCallback programs_ranges_callback() {
  const auto on_start =
      [](const at::RecordFunction& event) -> std::unique_ptr<at::ObserverContext> {
    auto range = std::make_unique<ProgramsRange>();
    if (core->admit(std::strlen(event.name()))) {
      range->annotation = core->begin_annotation(event.name());
    }
    return range;
  };
  const auto on_end = [](const at::RecordFunction&, at::ObserverContext* range) {
    if (range != nullptr) {
      core->end_annotation(static_cast<ProgramsRange*>(range)->annotation);
    }
  };
  return at::RecordFunctionCallback(on_start, on_end).scopes({at::RecordScope::USER_SCOPE});
}

}  // namespace

void start_annotating() {
  static const TorchNvtxProfiler table{
      begin_record_function, [](void* event) { delete static_cast<at::RecordFunction*>(event); }};
  core->start_annotating(&table);
}

void hear_record_function(bool is_wanted) {
  static std::optional<at::CallbackHandle> callback;
  if (const auto handle = std::exchange(callback, std::nullopt)) {
    at::removeCallback(*handle);
  }
  if (is_wanted) {
    callback = at::addGlobalCallback(programs_ranges_callback());
  }
}

}  // namespace torch_nvtx
