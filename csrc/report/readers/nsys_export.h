// Reads the tables of an nsys export. Python selects their columns, a batch of rows at a time.
#pragma once

#include <cstdint>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "report/events/events.h"

namespace torch_nvtx::report {

// SQLite joins each column into one text, which is twice as fast as fetching rows. Numbers are
// parted by commas, and NULL is empty. A column of texts is two: their lengths, and their bytes.
using Batch = std::vector<std::string_view>;

// In the order in which the tables must be read. Each comment lists the batch's columns.
class NsysExport {
 public:
  NsysExport(Events& events, std::optional<Time> recording_end) : events_(&events) {
    events.begin_file(recording_end);
  }

  void add_strings(const Batch& batch);       // id, text
  void add_thread_names(const Batch& batch);  // thread, name's id
  // These two: a flag, start, end, thread, domain, category, payload, text's id, text
  void add_names(const Batch& batch);        // of categories, and with the flag of domains
  void add_nvtx_events(const Batch& batch);  // with the flag, marks
  void add_calls(const Batch& batch);        // thread, correlation, start, end, name's id
  void add_graph_nodes(const Batch& batch);  // thread, time, node, original node
  // process, correlation, device, stream, event, and CUPTI's type of wait or 0 for a record
  void add_stream_uses(const Batch& batch);
  // These four: process, correlation, start, end, device, stream, graph node, and what it is
  void add_kernels(const Batch& batch);  // its name's id
  void add_copies(const Batch& batch);   // CUPTI's kind of copy
  void add_memsets(const Batch& batch);
  void add_graph_replays(const Batch& batch);

 private:
  template <typename Take>
  void for_each_nvtx_event(const Batch& batch, Take take);
  template <typename NameOf>
  void add_work(const Batch& batch, bool is_copy, NameOf name_of);
  Index listed(std::optional<std::int64_t> id);

  Events* events_;
  std::unordered_map<std::int64_t, Index> strings_;
};

}  // namespace torch_nvtx::report
