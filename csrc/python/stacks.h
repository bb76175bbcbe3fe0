// Reads the frames of another thread while it runs, without the GIL.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "sampler/stacks.h"

namespace torch_nvtx {

// Files whose path begins with `prefix`. The longest that fits decides, and a source is named by
// what follows it.
struct Folder {
  std::string prefix;
  Owner owner;
};

// Call it with the GIL. Null if the system forbids the reading, or if this Python's frames are not
// laid out as expected.
std::unique_ptr<Stacks> python_stacks(std::vector<Folder> folders);

}  // namespace torch_nvtx
