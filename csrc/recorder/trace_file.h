#pragma once

#include <sys/types.h>

#include <cstddef>
#include <string>
#include <string_view>

namespace torch_nvtx::recorder {

// One process's trace, in the Chrome JSON format with one event per line.
//
// It is written through a shared mapping and closed after every event. So it is whole after a
// crash or os._exit(), which is how DataLoader workers end, and an event costs no system call.
// It keeps no descriptor open: a program may close those that it does not know, and the number
// would then belong to a file of the program's own. Not thread-safe.
class TraceFile {
 public:
  // Creates the file on first use. After an error it says so once and drops all events.
  void append(std::string_view event);

  // Cuts the padding off the end. Appending may go on afterwards.
  void trim();

  // In a forked child: lets go of the parent's file, so that the next event starts a new one.
  void detach();
  // Starts a new file, in a folder whose name ends in this number.
  void move_to_window(int number);
  [[nodiscard]] int window_number() const { return window_number_; }

 private:
  bool create();
  bool map_room_for(std::size_t bytes);
  bool fail(const char* action);
  void unmap();

  std::string path_;
  ino_t inode_ = 0;
  bool failed_ = false;
  int window_number_ = 0;
  std::size_t end_ = 0;  // of the last event, in the file
  char* window_ = nullptr;
  std::size_t window_offset_ = 0;
  std::size_t window_size_ = 0;
};

}  // namespace torch_nvtx::recorder
