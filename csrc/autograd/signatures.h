// A range for each operator that does work, with the sizes and types from which a report counts its
// FLOPs, and a mark with the bytes that it reads and writes. wire/wire.h has their form.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace torch_nvtx {

// On all threads.
std::uint64_t start_signatures();
void stop_signatures(std::uint64_t handle);

// Those seen since the last call, of operators that are not torch's own.
std::vector<std::string> take_custom_signatures();

}  // namespace torch_nvtx
