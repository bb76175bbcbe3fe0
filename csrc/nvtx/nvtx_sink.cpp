#include "nvtx/nvtx_sink.h"

#include <nvtx3/nvToolsExt.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <string_view>

#include "nvtx/hot_path.h"
#include "nvtx/range_stack.h"

namespace torch_nvtx {
namespace {

[[gnu::noinline]] nvtxEventAttributes_t attributes_of(wire::Meaning meaning,
                                                      const std::string& text) {
  auto attributes = text_attributes(text);
  attributes.category = Domain::of(meaning).category(meaning);
  return attributes;
}

class NvtxSink final : public Sink {
 public:
  TORCH_NVTX_HOT_PATH void push(const OpenRange& range) override {
    const auto domain = range.domain->handle();
    if (!domain) {
      return;
    }
    if (!range.label) {
      const auto attributes = attributes_of(range.meaning, *range.text);
      nvtxDomainRangePushEx(*domain, &attributes);
      return;
    }
    auto attributes = range.label->nvtx_attributes(range.phase);
    if (range.id != 0) {
      attributes.payloadType = NVTX_PAYLOAD_TYPE_UNSIGNED_INT64;
      attributes.payload.ullValue = range.id;
    }
    nvtxDomainRangePushEx(*domain, &attributes);
    if (range.id != 0 && range.phase != Phase::kBackward && range.label->style().has_category()) {
      attributes.category = range.domain->category(range.label->meaning(range.phase));
      nvtxDomainMarkEx(*domain, &attributes);
    }
  }

  TORCH_NVTX_HOT_PATH void pop(const OpenRange& range) override {
    if (const auto domain = range.domain->handle()) {
      nvtxDomainRangePop(*domain);
    }
  }

  std::uint64_t start(const Label& label) override {
    const auto domain = label.domain(Phase::kForward).handle();
    return domain ? nvtxDomainRangeStartEx(*domain, &label.nvtx_attributes(Phase::kForward)) : 0;
  }

  void end(const Label& label, std::uint64_t started) override {
    if (const auto domain = label.domain(Phase::kForward).handle()) {
      nvtxDomainRangeEnd(*domain, started);
    }
  }

  void mark(const Label& label, Phase phase) override {
    if (const auto domain = label.domain(phase).handle()) {
      auto attributes = label.nvtx_attributes(phase);
      if (label.style().paired && !label.style().has_category()) {
        attributes.category = 0;  // the mark has the program's payload, and not an id
      }
      nvtxDomainMarkEx(*domain, &attributes);
    }
  }

  void mark_text(wire::Meaning meaning, const std::string& text) override {
    if (const auto handle = Domain::of(meaning).handle()) {
      const auto attributes = attributes_of(meaning, text);
      nvtxDomainMarkEx(*handle, &attributes);
    }
  }

  void state_fact(const std::string& text) override {
    if (Domain& domain = Domain::named(wire::kLoopDomain); domain.handle()) {
      domain.state_fact(text);
    }
  }

  void state_new_fact(const std::string& text) override {
    if (Domain& domain = Domain::named(wire::kLoopDomain); domain.handle()) {
      domain.state_new_fact(text);
    }
  }

  std::uint64_t recording() override { return 1; }

  void name_this_thread(const std::string& name) override {
    nvtxNameOsThreadA(static_cast<std::uint32_t>(syscall(SYS_gettid)), name.c_str());
  }
};

// NVTX has no call that asks this. Creating a domain does not tell, since a tool that filters
// domains answers as if it were absent. So this looks at the table that a tool fills in.
bool tool_is_attached() {
  nvtxInitialize(nullptr);
  return NVTX_VERSIONED_IDENTIFIER(nvtxGlobals).nvtxDomainRangePushEx_impl_fnptr != nullptr;
}

}  // namespace

bool nvtx_is_disabled() {
  const char* value = std::getenv("NVTX_DISABLE");  // NOLINT(concurrency-mt-unsafe): at start-up
  return value != nullptr && *value != '\0' && std::string_view(value) != "0";
}

Sink* nvtx_sink() {
  static Sink* const sink = !nvtx_is_disabled() && tool_is_attached() ? new NvtxSink : nullptr;
  return sink;
}

}  // namespace torch_nvtx
