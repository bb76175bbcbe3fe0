// The ranges of one call of a compiled graph.
//
// A site is a layer's call or a user's range that was inlined into the graph. The generated code
// says before each kernel which site it belongs to, and a cursor opens that site's ranges.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "nvtx/ranges.h"

namespace torch_nvtx {

inline constexpr int kNoSite = -1;

struct Site {
  int parent = kNoSite;  // always an earlier site
  LabelRef label;        // null if it gets no range
  std::uint64_t id = 0;
  bool visited = false;
};

using Sites = std::vector<Site>;

// Used by one thread, from its start to its end.
class Cursor {
 public:
  // The first `shared` sites hold the whole graph. They are ordinary ranges, which the forward
  // cursor keeps open throughout and which get their gradient ranges like any other.
  Cursor(std::shared_ptr<Sites> sites, int shared, bool is_backward);

  // `fused` are the sites in a kernel that has several, and `site` is then their common ancestor.
  void move_to(int site, const std::vector<int>& fused);

  // Between graphs, and at the end of the call.
  void rest() { show(kNoSite); }
  void finish(bool failed);

 private:
  struct Open {
    int site;
    std::optional<Token> token;
  };

  [[nodiscard]] bool is_site(int site) const;
  Site& at(int site) { return (*sites_)[static_cast<std::size_t>(site)]; }
  void show(int site);
  void open(int site);
  void close_down_to(std::size_t size);
  void visit_until(int site);
  void name_fused(const std::vector<int>& fused);

  RangeStack* stack_ = &RangeStack::of_this_thread();
  std::shared_ptr<Sites> sites_;
  int shared_;
  bool is_backward_;
  bool has_moved_ = false;
  int visited_until_ = 0;
  std::vector<Open> open_;
  std::vector<int> path_;
  std::optional<Token> fused_;
  std::string text_;
};

}  // namespace torch_nvtx
