#include "nvtx/public_api.h"

#include <algorithm>
#include <string>
#include <utility>

#include "nvtx/ranges.h"

namespace torch_nvtx {
namespace {

std::string to_string(TorchNvtxText text) {
  return text.size > 0 ? std::string(text.data, text.size) : std::string();
}

LabelRef to_label(const TorchNvtxEvent& event, bool paired) {
  Style style;
  style.message = to_string(event.message);
  style.domain = &Domain::named(to_string(event.domain));
  style.paired = paired;
  if (event.color != 0) {
    style.color = event.color;
  }
  if (event.grad_message.size > 0) {
    style.gradient_message = to_string(event.grad_message);
  }
  if (event.grad_domain.size > 0) {
    style.gradient_domain = &Domain::named(to_string(event.grad_domain));
  }
  return Label::make(std::move(style));
}

}  // namespace

const TorchNvtxApiV1* public_api() {
  static const TorchNvtxApiV1 table{
      [](const TorchNvtxEvent* event) {
        return enter(RangeStack::of_this_thread(), *to_label(*event, event->grad), Kind::kScoped, 0)
            .token;
      },
      [](Token token) { leave(RangeStack::of_this_thread(), token, false); },
      [](const TorchNvtxEvent* event) { emit_mark(*to_label(*event, false)); },
      [](void* tensor, bool is_start) {
        if (const TorchNvtxAutograd* found = followed_autograd()) {
          found->mark_tensor(tensor, is_start);
        }
      },
  };
  // The header's end() asks for the table again, and the session may have stopped since start().
  const auto& open = RangeStack::of_this_thread().ranges();
  const bool is_needed = current_sink != nullptr ||
                         std::any_of(open.begin(), open.end(),
                                     [](const OpenRange& range) { return range.sink != nullptr; });
  return is_needed ? &table : nullptr;
}

}  // namespace torch_nvtx
