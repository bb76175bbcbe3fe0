#include "nvtx/graph_cursor.h"

#include <algorithm>
#include <string>
#include <utility>

namespace torch_nvtx {

Cursor::Cursor(std::shared_ptr<Sites> sites, int shared, bool is_backward)
    : sites_(std::move(sites)), shared_(shared), is_backward_(is_backward) {
  rest();
}

bool Cursor::is_site(int site) const {
  return site >= 0 && site < static_cast<int>(sites_->size());
}

void Cursor::open(int site) {
  Site& entry = at(site);
  std::optional<Token> token;
  if (entry.label && !is_backward_) {
    const Entered entered = enter(*stack_, *entry.label, Kind::kScoped, entry.id);
    entry.id = entered.id;
    token = entered.token;
  } else if (entry.label && entry.id != 0 && site >= shared_) {
    token = stack_->open_gradient(*entry.label, entry.id);
  }
  entry.visited = true;
  open_.push_back({site, token});
}

void Cursor::close_down_to(std::size_t size) {
  if (const auto fused = std::exchange(fused_, std::nullopt)) {
    leave(*stack_, *fused, false);
  }
  for (; open_.size() > size; open_.pop_back()) {
    if (const auto token = open_.back().token) {
      leave(*stack_, *token, false);
    }
  }
}

void Cursor::show(int site) {
  path_.clear();
  for (site = std::max(site, shared_ - 1); is_site(site); site = at(site).parent) {
    path_.push_back(site);
  }
  const auto [kept, next] =
      std::mismatch(open_.begin(), open_.end(), path_.rbegin(), path_.rend(),
                    [](const Open& open, int wanted) { return open.site == wanted; });
  close_down_to(static_cast<std::size_t>(kept - open_.begin()));
  std::for_each(next, path_.rend(), [this](int wanted) { open(wanted); });
}

// A site with no kernel of its own gets an empty range: backward may need its id, and the report
// then has the same rows, in the same order, as for an eager run.
void Cursor::visit_until(int site) {
  for (; !is_backward_ && visited_until_ < site && is_site(visited_until_); ++visited_until_) {
    if (!at(visited_until_).visited) {
      show(visited_until_);
    }
  }
}

void Cursor::name_fused(const std::vector<int>& fused) {
  std::vector<const Label*> labels;
  for (int site : fused) {
    while (is_site(site) && !at(site).label) {
      site = at(site).parent;
    }
    const Label* label = is_site(site) ? at(site).label.get() : nullptr;
    if (label != nullptr && std::find(labels.begin(), labels.end(), label) == labels.end()) {
      labels.push_back(label);
    }
  }
  if (labels.size() < 2) {
    return;
  }
  text_.clear();
  for (const Label* label : labels) {
    text_.append(text_.empty() ? "" : " + ").append(label->style().message);
  }
  fused_ = stack_->open_text(wire::Meaning::kFused, text_);
}

void Cursor::move_to(int site, const std::vector<int>& fused) {
  has_moved_ = true;
  visit_until(fused.empty() ? site : *std::max_element(fused.begin(), fused.end()) + 1);
  show(site);
  name_fused(fused);
}

void Cursor::finish(bool failed) {
  // A replayed CUDA graph runs none of the generated code.
  if (has_moved_ && !failed) {
    visit_until(static_cast<int>(sites_->size()));
  }
  close_down_to(0);
}

}  // namespace torch_nvtx
