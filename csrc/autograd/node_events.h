// The events that the engine sends to torch's observers around each node.
#pragma once

#include <ATen/record_function.h>

#include <cstdint>

namespace torch_nvtx {

// While one of these lives, each such event holds its node, if its purpose needs that. Every
// operator then reports too, and backward takes much longer than with the watch on the engine.
class NodeEvents {
 public:
  enum class Purpose : std::uint8_t {
    kStandIn,  // only if a node turns out to run unseen by that watch
    kNesting,  // so that gradient ranges lie around another observer's event for the node
  };

  explicit NodeEvents(Purpose purpose);
  ~NodeEvents();
  NodeEvents(const NodeEvents&) = delete;
  NodeEvents(NodeEvents&&) = delete;
  NodeEvents& operator=(const NodeEvents&) = delete;
  NodeEvents& operator=(NodeEvents&&) = delete;

 private:
  Purpose purpose_;
};

// From now on, no stand-in is needed.
void note_that_engine_is_watched();

bool is_node_evaluation(const at::RecordFunction& event);

}  // namespace torch_nvtx
