#include "nvtx/label.h"

#include <unordered_map>
#include <utility>

#include "nvtx/fork_safe_mutex.h"
#include "nvtx/hot_path.h"

namespace torch_nvtx {
namespace {

// Forward is blue, a recompute purple and backward orange, from Okabe and Ito's palette for
// colour-blind readers.
constexpr std::array<std::uint32_t, 3> kPhaseColors{0xFF56B4E9, 0xFFCC79A7, 0xFFE69F00};

std::atomic<std::size_t> label_bytes{0};

void set_payload(nvtxEventAttributes_t& attributes, const Payload& payload) {
  if (const auto* natural = std::get_if<std::uint64_t>(&payload)) {
    attributes.payloadType = NVTX_PAYLOAD_TYPE_UNSIGNED_INT64;
    attributes.payload.ullValue = *natural;
  } else if (const auto* negative = std::get_if<std::int64_t>(&payload)) {
    attributes.payloadType = NVTX_PAYLOAD_TYPE_INT64;
    attributes.payload.llValue = *negative;
  } else if (const auto* real = std::get_if<double>(&payload)) {
    attributes.payloadType = NVTX_PAYLOAD_TYPE_DOUBLE;
    attributes.payload.dValue = *real;
  }
}

}  // namespace

nvtxEventAttributes_t text_attributes(const std::string& text) {
  nvtxEventAttributes_t attributes{};
  attributes.version = NVTX_VERSION;
  attributes.size = sizeof(attributes);
  attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
  attributes.message.ascii = text.c_str();
  return attributes;
}

Style own_style(wire::Meaning meaning, std::string message) {
  Style style;
  style.message = std::move(message);
  style.meaning = meaning;
  style.domain = &Domain::of(meaning);
  style.paired = meaning == wire::Meaning::kLayerForward;
  return style;
}

Label::Label(Style style, bool is_layer) : is_layer_(is_layer), style_(std::move(style)) {
  label_bytes.fetch_add(bytes(), std::memory_order_relaxed);
}

TORCH_NVTX_SIDE_PATH Label::~Label() { label_bytes.fetch_sub(bytes(), std::memory_order_relaxed); }

std::size_t Label::bytes() const { return is_layer_ ? 0 : sizeof(Label) + style_.message.size(); }

std::size_t Label::bytes_alive() { return label_bytes.load(std::memory_order_relaxed); }

LabelRef Label::make(Style style) { return LabelRef(new Label(std::move(style), false)); }

const Label& Label::for_layer(const std::string& name) {
  const std::scoped_lock lock(fork_safe_mutex<Label>());
  static auto& layers = *new std::unordered_map<std::string, const Label*>;
  const Label*& label = layers[name];
  if (label == nullptr) {
    label = new Label(own_style(wire::Meaning::kLayerForward, name), true);
  }
  return *label;
}

Domain& Label::domain(Phase phase) const {
  if (phase == Phase::kForward) {
    return *style_.domain;
  }
  const bool is_chosen = phase == Phase::kBackward && style_.gradient_domain != nullptr;
  return is_chosen ? *style_.gradient_domain
                   : Domain::of(phase == Phase::kBackward ? wire::Meaning::kBackward
                                                          : wire::Meaning::kRecompute);
}

wire::Meaning Label::meaning(Phase phase) const {
  using wire::Meaning;
  if (!style_.paired) {
    return style_.meaning;
  }
  const Meaning forward = style_.meaning == Meaning::kProgram ? Meaning::kForward : style_.meaning;
  return static_cast<Meaning>(static_cast<int>(forward) + static_cast<int>(phase));
}

std::uint32_t Label::category(Phase phase) const {
  if (phase != Phase::kBackward) {
    if (const auto* number = std::get_if<std::uint32_t>(&style_.category)) {
      return *number;
    }
    if (const auto* name = std::get_if<std::string>(&style_.category)) {
      return domain(phase).category(*name);
    }
  }
  return domain(phase).category(meaning(phase));
}

TORCH_NVTX_SIDE_PATH void Label::prepare(Phase phase) const {
  nvtxEventAttributes_t attributes = text_attributes(message(phase));
  // nsys opens its window at a registered message in our domain, whoever has sent it.
  const bool opens_window = style_.meaning == wire::Meaning::kWindow;
  const bool is_registered = opens_window || &domain(phase) != &Domain::of(wire::Meaning::kWindow);
  if (auto* const handle =
          is_registered ? domain(phase).register_string(message(phase), is_layer_ || opens_window)
                        : nullptr) {
    attributes.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
    attributes.message.registered = handle;
  }
  attributes.category = category(phase);
  if (style_.color || style_.paired) {
    attributes.colorType = NVTX_COLOR_ARGB;
    attributes.color = style_.color.value_or(kPhaseColors[static_cast<std::size_t>(phase)]);
  }
  set_payload(attributes, style_.payload);

  const auto index = static_cast<std::size_t>(phase);
  const std::scoped_lock lock(fork_safe_mutex<Label>());
  if (!is_prepared_[index].load(std::memory_order_relaxed)) {
    attributes_[index] = attributes;
    is_prepared_[index].store(true, std::memory_order_release);
  }
}

}  // namespace torch_nvtx
