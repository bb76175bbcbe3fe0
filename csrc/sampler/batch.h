// Collects samples, and writes them as the marks that wire/samples.h describes.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "wire/samples.h"

namespace torch_nvtx {

class Batch {
 public:
  void add_sample(std::int32_t thread, std::int64_t time, std::int64_t covers,
                  const wire::Line& line, wire::Doing doing);
  void add_collection(std::int32_t thread, std::int64_t end, std::int64_t length);

  [[nodiscard]] bool is_due(std::int64_t now) const;
  // It emits events, so no lock may be held.
  void write() const;

 private:
  struct Sample {
    std::int64_t time;
    std::int64_t covers;
    std::size_t line;
    wire::Doing doing;
  };
  struct Collection {
    std::int32_t thread;
    std::int64_t end;
    std::int64_t length;
  };

  void grow(std::int64_t time, std::size_t bytes);

  std::unordered_map<std::string, std::size_t> numbers_;  // of the lines
  std::string lines_;
  std::map<std::int32_t, std::vector<Sample>> samples_;
  std::vector<Collection> collections_;
  std::int64_t began_ = 0;
  std::size_t bytes_ = 0;  // roughly
};

}  // namespace torch_nvtx
