#include "sampler/batch.h"

#include "nvtx/ranges.h"
#include "sampler/activity.h"
#include "wire/texts.h"

namespace torch_nvtx {
namespace {

constexpr std::size_t kBytesOfRecord = 20;

// Returns the time that the profiler gave the mark. Its clock is not ours, so that is known only
// if making the mark took next to no time.
std::int64_t mark_clock() {
  constexpr std::int64_t kLongest = 20'000;
  constexpr int kMostTries = 4;
  for (int tries = 1;; ++tries) {
    const std::int64_t before = monotonic_time();
    mark_text(wire::Meaning::kSamples, "C");
    if (const std::int64_t after = monotonic_time();
        after - before < kLongest || tries == kMostTries) {
      return before + ((after - before) / 2);
    }
  }
}

}  // namespace

void Batch::grow(std::int64_t time, std::size_t bytes) {
  began_ = bytes_ == 0 ? time : began_;
  bytes_ += bytes;
}

void Batch::add_sample(std::int32_t thread, std::int64_t time, std::int64_t covers,
                       const wire::Line& line, wire::Doing doing) {
  const auto [entry, is_new] = numbers_.try_emplace(wire::line_text(line), numbers_.size());
  if (is_new) {
    lines_.append(";L ").append(entry->first);
  }
  samples_[thread].push_back({time, covers, entry->second, doing});
  grow(time, kBytesOfRecord + (is_new ? entry->first.size() : 0));
}

void Batch::add_collection(std::int32_t thread, std::int64_t end, std::int64_t length) {
  collections_.push_back({thread, end, length});
  grow(end, kBytesOfRecord);
}

bool Batch::is_due(std::int64_t now) const {
  constexpr std::size_t kMostBytes = 3500;
  constexpr std::int64_t kLongestWait = 100'000'000;  // which is what a crash loses
  return bytes_ > kMostBytes || (bytes_ > 0 && now - began_ > kLongestWait);
}

void Batch::write() const {
  if (bytes_ == 0) {
    return;
  }
  const std::int64_t clock = mark_clock();
  std::string text = "B" + lines_;
  for (const auto& [thread, samples] : samples_) {
    wire::append_numbers(text.append(";S"), thread);
    for (const Sample& each : samples) {
      wire::append_numbers(text, (clock - each.time) / 1000, each.covers / 1000, each.line,
                           static_cast<int>(each.doing));
    }
  }
  for (const Collection& each : collections_) {
    wire::append_numbers(text.append(";G"), each.thread, (clock - each.end) / 1000,
                         each.length / 1000);
  }
  mark_text(wire::Meaning::kSamples, text);
}

}  // namespace torch_nvtx
